"""A token for each role."""

from harness.product import Cli, Listening

TOKENS = {role: f"{role}-0123456789abcdef" for role in ["viewer", "operator", "admin", "worker"]}
LINES = "".join(f"{role} the-{role} {token}\n" for role, token in TOKENS.items())


def cli_as(role: str, node: Listening) -> Cli:
    return Cli("--coordinator", node.url, "--token", TOKENS[role])
