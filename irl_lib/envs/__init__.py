"""Making and adapting environments."""

__all__: "list[str]" = []
