"""Run folders and what a run shows."""

__all__: "list[str]" = []
