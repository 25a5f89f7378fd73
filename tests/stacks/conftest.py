from tests.programs.conftest import _only_on_linux, build, cli, run  # noqa: F401
