"""Whatever a program could name in a release is still there. New names are fine."""

import pytest

from harness.release import RELEASES, pinned_releases, tour


@pytest.fixture(scope="module")
def current_names(tmp_path_factory, minio):
    return tour.gather(tmp_path_factory.mktemp("tour"), minio.new_bucket())


@pytest.mark.parametrize("release", pinned_releases())
def test_no_released_name_is_gone(release, current_names):
    released = (RELEASES / release / "names.txt").read_text().splitlines()
    kinds = {"command", "csv", "exit status", "flag", "json", "metric", "setting", "summary", "variable"}
    assert kinds <= {name.partition(":")[0] for name in released}
    gone = [name for name in released if name not in current_names]
    assert not gone, "\n".join([f"release {release} had these, and this build does not:", *gone])
