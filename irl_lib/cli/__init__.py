"""The `irl-lib` command. Its modules import the library only when they run, so that `--help` is instant."""

__all__: "list[str]" = []
