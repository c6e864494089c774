"""Runs a command with other programs on its PATH: with_tools.py java etcd -- pytest

Each program is taken from PATH, else from .tools/<name>, else installed there from conda-forge,
Debian or npm. To add a program, add a row to TOOLS.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TOOLS_DIRECTORY = Path(__file__).resolve().parents[1] / ".tools"


@dataclass(frozen=True)
class Tool:
    program: str
    title: str
    conda_package: str = ""
    debian_packages: tuple[str, ...] = ()  # Alternatives, as releases differ.
    version_flag: str = "--version"
    least_version: tuple[int, ...] = ()
    # Unpacking a package needs no root and starts no system service, but brings no dependencies.
    self_contained: bool = True
    # A variable that other programs trust above PATH.
    home_variable: str | None = None
    npm_package: str = ""
    # What happens where it cannot be installed. Without this, the command is not run.
    otherwise: str = ""

    @property
    def directory(self) -> Path:
        return TOOLS_DIRECTORY / self.program


TOOLS = {
    tool.program: tool
    for tool in [
        Tool(
            "java",
            "Java 17 or later",
            "openjdk=17",
            ("openjdk-17-jre-headless", "openjdk-21-jre-headless"),
            version_flag="-version",
            least_version=(17,),
            self_contained=False,
            home_variable="JAVA_HOME",
        ),
        Tool(
            "mvn",
            "Maven",
            "maven",
            ("maven",),
            self_contained=False,
            otherwise="Kafka's jars are not fetched, and its tests are skipped",
        ),
        Tool("etcd", "etcd 3.4 or later", "etcd", ("etcd-server",), least_version=(3, 4)),
        Tool(
            "postgres",
            "PostgreSQL's server",
            "postgresql",
            otherwise="the tests of SQLStore look in /usr/lib/postgresql, or are skipped",
        ),
        Tool(
            "weed",
            "SeaweedFS",
            "seaweedfs=4.18",
            version_flag="version",
            otherwise="S3 is tested against moto's server",
        ),
        Tool(
            "docker-compose",
            "Docker Compose",
            "docker-compose",
            version_flag="version",
            otherwise="deploy/compose.yaml is not validated",
        ),
        Tool(
            "kubectl",
            "kubectl",
            "kubernetes-client",
            version_flag="",  # Some builds ask the user's cluster which version to be.
            otherwise="the Kustomize bases are not validated",
        ),
        Tool(
            "azurite-blob",
            "Azurite",
            npm_package="azurite@3.35.0",
            otherwise="the tests of Azure are skipped",
        ),
        Tool(
            "chromium",
            "Chromium",
            debian_packages=("chromium",),
            self_contained=False,
            otherwise="the tests of the status page are skipped",
        ),
        Tool(
            "chromedriver",
            "ChromeDriver",
            debian_packages=("chromium-driver",),
            self_contained=False,
            otherwise="the tests of the status page are skipped",
        ),
    ]
}


def is_usable(tool: Tool, program: str) -> bool:
    if not tool.version_flag:
        return True
    try:
        result = subprocess.run([program, tool.version_flag], capture_output=True, text=True)
    except OSError:
        return False
    found = re.search(r'version:? "?(\d+(?:\.\d+)*)', result.stdout + result.stderr, re.IGNORECASE)
    version = tuple(int(part) for part in found[1].split(".")) if found else ()
    return result.returncode == 0 and version >= tool.least_version


def find(tool: Tool) -> Path | None:
    """The folder that holds a recent enough copy of the program."""
    folders = os.get_exec_path()
    if tool.home_variable and (home := os.environ.get(tool.home_variable)):
        folders.append(os.path.join(home, "bin"))
    folders.append(str(tool.directory / "bin"))
    for folder in folders:
        if (program := shutil.which(tool.program, path=folder)) and is_usable(tool, program):
            return Path(folder)
    return None


def attempt(*command: str | Path, cwd: str | None = None) -> bool:
    """Run an installer, which is heard from only if it fails."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        last_lines = result.stdout.strip().splitlines()[-5:]
        print(f"{command[0]} failed:", *last_lines, sep="\n  ", file=sys.stderr)
    return result.returncode == 0


def install_from_conda_forge(tool: Tool) -> Path | None:
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if conda is None or not tool.conda_package:
        return None
    print(f"Installing {tool.program} from conda-forge into {tool.directory}", flush=True)
    shutil.rmtree(tool.directory, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    attempt(conda, "create", "--yes", "--prefix", tool.directory, *channel, tool.conda_package)
    return find(tool)


def install_from_debian(tool: Tool) -> Path | None:
    is_root = os.geteuid() == 0
    may_install = tool.debian_packages and (is_root or tool.self_contained)
    if not shutil.which("apt-get") or not may_install:
        return None
    print(f"Installing {tool.program} from Debian's packages", flush=True)
    if is_root:
        attempt("apt-get", "update")
    for package in tool.debian_packages:
        if tool.self_contained:
            unpack_debian_package(package, tool.directory)
        else:
            attempt("apt-get", "install", "--yes", "--no-install-recommends", package)
        if folder := find(tool):
            return folder
    return None


def unpack_debian_package(package: str, directory: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        if not attempt("apt-get", "download", package, cwd=downloads):
            return
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        for archive in Path(downloads).glob("*.deb"):
            attempt("dpkg-deb", "--extract", archive, directory)
        (directory / "bin").symlink_to("usr/bin")


def install_from_npm(tool: Tool) -> Path | None:
    if not tool.npm_package or not shutil.which("npm"):
        return None
    print(f"Installing {tool.program} from npm into {tool.directory}", flush=True)
    shutil.rmtree(tool.directory, ignore_errors=True)
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    attempt("npm", "install", "--global", "--prefix", tool.directory, *quiet, tool.npm_package)
    return find(tool)


def provide(tool: Tool) -> None:
    folder = find(tool) or install_from_conda_forge(tool) or install_from_debian(tool)
    folder = folder or install_from_npm(tool)
    if folder is None and tool.otherwise:
        print(f"{tool.title} could not be installed, so {tool.otherwise}.", flush=True)
        return
    if folder is None:
        sys.exit(
            f"{tool.title} is needed, and could not be installed for you. Put `{tool.program}` on "
            f"PATH (Debian and Ubuntu: sudo apt-get install {tool.debian_packages[0]}), or install "
            "micromamba, then try again."
        )
    if shutil.which(tool.program) != str(folder / tool.program):
        os.environ["PATH"] = os.pathsep.join([str(folder), *os.get_exec_path()])
    if tool.home_variable:
        os.environ.pop(tool.home_variable, None)


def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names, command = arguments[:split], arguments[split + 1 :]
    if not command or not set(names) <= set(TOOLS):
        sys.exit(f"usage: with_tools.py [{' | '.join(TOOLS)}]... -- COMMAND...")
    for name in names:
        provide(TOOLS[name])
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
