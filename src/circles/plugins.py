"""Users' own classes and functions, named as `package.module:Name` or `file.py:Name`."""

import ast
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from circles.errors import CirclesError
from circles.storage.hashing import digest

_folders: set[Path] = set()  # the folders that were added to `sys.path` for plug-ins
_loaded: dict[Path, str] = {}  # for each loaded file of a user, the hash of its code at that time

INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
Import = tuple[int, str]  # how many dots come first, and the name


def source_file(reference: str) -> Path:
    module = reference.rpartition(":")[0]
    if module.endswith(".py"):
        if not Path(module).is_file():
            raise CirclesError(f"Can't load '{reference}': there is no file {module}. Correct the path.")
        return Path(module)
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin is None:
        raise CirclesError(
            f"Can't load '{reference}': Python finds no module '{module}'. "
            "Install it, add its folder to PYTHONPATH, or name its file as in 'mine.py:Name'."
        )
    return Path(spec.origin)


def is_of_a_library(reference: str) -> bool:
    """Whether it names code of Python or of an installed package. Nothing is imported to find that out."""
    module = reference.rpartition(":")[0]
    if module.endswith(".py"):
        return _holds_libraries(source_file(reference).resolve())
    package = source_file(f"{module.partition('.')[0]}:")
    return not package.is_absolute() or _holds_libraries(package)  # the origin of a built-in module is no path


def identity(reference: str) -> str:
    """The plug-in's name and a hash of its file's content. The file's path does not count."""
    return f"{reference.rpartition(':')[2]} {digest(source_file(reference).read_bytes().hex())}"


def code_version(reference: str) -> str:
    """A hash of the plug-in's file and of the user's modules that it imports, without comments and layout."""
    return f"code-{digest(sorted(code_hashes(reference).values()))[:12]}"


def code_hashes(reference: str) -> dict[Path, str]:
    file, module = source_file(reference).absolute(), reference.rpartition(":")[0]
    root = import_root(file)
    roots = [file.parent, root] if module.endswith(".py") else [root]
    code, waiting = {}, [file]
    while waiting:
        if (file := waiting.pop()) not in code:
            code[file], imported = _parsed(file.read_bytes())
            waiting += user_imports(file, imported, roots)
    return code


@lru_cache(maxsize=1024)
def _parsed(content: bytes) -> tuple[str, list[Import]]:
    """Docstrings count, because some libraries make prompts of them."""
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # `load` reports the error with its line
        return digest(content.hex()), []
    return digest(ast.unparse(tree)), imports_in(ast.walk(tree))


def is_plain_function(reference: str) -> bool:
    """Whether the source shows a function without a decorator, so that planning need not import the file."""
    try:
        body = ast.parse(source_file(reference).read_bytes()).body
    except (SyntaxError, ValueError):
        return False  # `load` reports the error with its line
    name = reference.rpartition(":")[2]
    definitions = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == name]
    targets = [target for node in body if isinstance(node, ast.Assign) for target in node.targets]
    return bool(definitions) and not definitions[-1].decorator_list and name not in map(ast.unparse, targets)


def load(reference: str) -> Any:
    module_name, _, attribute = reference.rpartition(":")
    file = source_file(reference)
    _forget_if_edited(code_hashes(reference))
    try:
        module = _run_file(file) if module_name.endswith(".py") else importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise CirclesError(f"Can't load '{reference}': {error}. Correct {file}, or install what it needs.") from None
    if not hasattr(module, attribute):
        raise CirclesError(f"Can't load '{reference}': {file} defines no '{attribute}'. Correct the name.")
    return getattr(module, attribute)


def _forget_if_edited(code: dict[Path, str]) -> None:
    """Unload modules that were edited since this process loaded them, or old code's replies would count as new."""
    if edited := [file for file in code if _loaded.get(file, code[file]) != code[file]]:
        for name, module in list(sys.modules.items()):
            if Path(str(getattr(module, "__dict__", {}).get("__file__"))) in code:
                del sys.modules[name]
        for file in edited:  # bytecode misses an edit within the same second
            Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)
    _loaded.update(code)


def _run_file(file: Path) -> ModuleType:
    _make_siblings_importable(file.absolute().parent)
    spec = importlib.util.spec_from_file_location(f"circles_plugin_{file.stem}", file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The loader is bypassed, because its cached bytecode misses an edit within the same second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _make_siblings_importable(folder: Path) -> None:
    """Let the file import its neighbours, and not files of the same name beside another plug-in."""
    for other in _folders - {folder}:
        for name, module in list(sys.modules.items()):
            file, top = str(getattr(module, "__dict__", {}).get("__file__")), other / name.partition(".")[0]
            if file == f"{top}.py" or file.startswith(f"{top}/"):
                del sys.modules[name]
        sys.path[:] = [path for path in sys.path if path != str(other)]
        _folders.remove(other)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a neighbour called random.py hides nothing from us
        _folders.add(folder)
    importlib.invalidate_caches()


def imports_in(nodes: Iterable[ast.AST]) -> list[Import]:
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    return imports


def user_imports(file: Path, imports: Iterable[Import], roots: Sequence[Path]) -> Iterator[Path]:
    """The user's files that `file` imports, from `roots` or Python's path. Libraries and circles are left out."""
    folders = [*roots, *(Path(folder).absolute() for folder in sys.path)]
    for dots, name in imports:
        if dots:
            yield from module_files(name, file.parents[dots - 1])
        elif (package := name.partition(".")[0]) != "circles":
            folder = next((folder for folder in folders if any(module_files(name, folder))), None)
            is_own_package = any(file.is_relative_to(root / package) for root in roots)
            if folder and (is_own_package or not _holds_libraries(folder)):
                yield from module_files(name, folder)


def import_root(file: Path) -> Path:
    """The folder from which the file's top-level package is imported."""
    return next(folder for folder in file.absolute().parents if not (folder / "__init__.py").exists())


def module_files(module: str, folder: Path) -> Iterator[Path]:
    """The files that run when a dotted name is imported from a folder. The name may end in a module's attribute."""
    for part in filter(None, module.split(".")):
        folder /= part
        yield from (file for file in (folder / "__init__.py", folder.parent / f"{part}.py") if file.is_file())


def _holds_libraries(folder: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(folder.parts)) or any(map(folder.is_relative_to, INSTALLED))
