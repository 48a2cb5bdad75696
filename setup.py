import pathlib
import re

from setuptools import find_packages, setup

HERE = pathlib.Path(__file__).parent

setup(
    name="irl_lib",
    version=re.search(r'__version__ = "(.+)"', (HERE / "irl_lib/__init__.py").read_text(encoding="utf-8")).group(1),
    description="Adversarial imitation and inverse reinforcement learning: OptionGAN, GAIL, AIRL and their learners",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["irl_lib", "irl_lib.*"]),
    package_data={"irl_lib": ["py.typed"], "irl_lib.demos": ["data/*.npz"]},
    python_requires=">=3.7",
    install_requires=[
        "cloudpickle>=2",
        "gymnasium>=0.28.1",
        "h5py",
        "imageio>=2.28",
        "loky>=3.4.1",
        "matplotlib>=3.5",
        "numpy>=1.21",
        "pickle5; python_version < '3.8'",
        "pyprind>=2.11.3,<2.12",
        "scipy",
        "tabulate>=0.9",
        # Before 2.5 there is no jit_compile, and 2.5 and 2.6 need an older NumPy than gymnasium does.
        "tensorflow>=1.15,!=2.0.*,!=2.1.*,!=2.2.*,!=2.3.*,!=2.4.*,!=2.5.*,!=2.6.*",
        "threadpoolctl>=3",
    ],
    extras_require={
        "mujoco": ["gymnasium[mujoco]"],
        "gym": ["gym"],
        "minari": ["minari", "pillow", "pyarrow"],
        "onnx": ["onnx>=1.13"],
        "mpi": ["mpi4py"],
        "video": ["gymnasium[classic-control]", "imageio-ffmpeg"],
        "pyarrow": ["pyarrow"],
        "zarr": ["zarr"],
        # The CartPole of gym 0.23 imports pygame.
        "test": [
            "hypothesis",
            "joblib",
            *(f"{name}; python_version >= '3.8'" for name in ("onnx>=1.13", "onnxruntime")),
            "psutil",
            "pygame; python_version < '3.8'",
            "pytest",
            "pytest-xdist",
            "zarr",
            *(
                f"{name}; python_version >= '3.8' and os_name == 'posix'"
                for name in ("imageio-ffmpeg", "mpi4py", "mpich")
            ),
        ],
        "docs": ["mkdocs>=1.6,<2", "mkdocstrings[python]"],
        "lint": ["mypy", "ruff"],
    },
    entry_points={"console_scripts": ["irl-lib = irl_lib.cli.main:main"]},
)
