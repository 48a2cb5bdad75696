import ast

from tests.toys import ROOT

# A package imports only from the rows below its own, as docs/architecture.md says.
ROWS = [
    ["__main__"],
    ["cli"],
    ["__init__", "algos.__init__"],
    ["algos.imitation"],
    ["algos.rewards"],
    ["algos.pretraining"],
    ["algos.selection"],
    ["algos.rl"],
    ["algos.core"],
    ["runs"],
    ["samplers", "discriminators"],
    ["policies", "demos"],
    ["optim", "state_space"],
    ["nn", "envs", "workers"],
    ["logger", "settings", "state", "streams"],
    ["trust"],
    ["console", "errors", "process"],
]
MODULES = {
    ".".join(path.relative_to(ROOT / "irl_lib").with_suffix("").parts): path
    for path in (ROOT / "irl_lib").rglob("*.py")
}


def imports_of(module):
    """The modules of the library that this one imports anywhere in its text, also for types alone."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names if alias.name != "__version__"]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for parts in (name.split(".")[1:] for name in names if name.startswith("irl_lib")):
            homes = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
            found.add(next(".".join(home) for home in homes if ".".join(home) in MODULES))
    return found - {module}


def place_of(module):
    return next((depth, room) for depth, row in enumerate(ROWS) for room in row if f"{module}.".startswith(f"{room}."))


def test_a_package_imports_only_from_the_rows_below_its_own():
    upward = [
        (module, other)
        for module in MODULES
        for other in imports_of(module)
        if place_of(other) != place_of(module) and place_of(other)[0] <= place_of(module)[0]
    ]
    assert upward == []


def test_no_files_import_each_other_in_a_circle():
    left = {module: imports_of(module) for module in MODULES}
    while True:
        free = [module for module, imported in left.items() if not imported & left.keys()]
        unused = left.keys() - set().union(*left.values())
        if not (free or unused):
            break
        left = {module: imported for module, imported in left.items() if module not in {*free, *unused}}
    assert sorted(left) == []
