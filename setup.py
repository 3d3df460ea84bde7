"""Builds `openvmr_ext._C` with CMake. The project's metadata is in pyproject.toml."""

import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(ext.name)).resolve().parent,
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),  # the cache may hold one that pip has since deleted
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        subprocess.run(["cmake", "-GNinja", "-S.", f"-B{self.build_temp}", *options], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


# Optional, because CMake builds nothing where there is no supported compiler. A failed compile still raises.
setup(ext_modules=[Extension("openvmr_ext._C", sources=[], optional=True)], cmdclass={"build_ext": CMakeBuild})
