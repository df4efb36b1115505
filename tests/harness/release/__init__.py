"""Records what a user of a release has, and brings it back for the current build. See docs/compatibility.md."""

from pathlib import Path

RELEASES = Path(__file__).parents[2] / "releases"


def pinned_releases() -> list[str]:
    names = sorted(folder.name for folder in RELEASES.iterdir() if folder.is_dir())
    assert names, f"no release is pinned in {RELEASES}"
    return names
