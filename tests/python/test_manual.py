"""Every code block of README.md and docs/, by its language. docs/development.md says what each one gets."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from sample_kernels import has_hiprtc

import oncejit

ROOT = Path(__file__).parents[2]
CONTEXT = ROOT / "tests/manual"
PAGES = {file.name: file for file in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SMALLER = {"50_000_000": "5000", "50000000": "5000"}  # sizes that are meant for a GPU


def blocks_by_language() -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for page, file in PAGES.items():
        for language, code in FENCE.findall(file.read_text()):
            for large, small in SMALLER.items():
                code = code.replace(large, small)
            found[language][page].append(code)
    return found


BLOCKS = blocks_by_language()


def all_blocks(language: str) -> list[str]:
    blocks = [code for page in BLOCKS[language].values() for code in page]
    assert blocks
    return blocks


def run(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def require(available: object, what: str) -> None:
    if not available and not os.environ.get("ONCEJIT_REQUIRE_COMPILERS"):
        pytest.skip(f"needs {what}")


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """The reader's folder, with the files that the manual names."""
    monkeypatch.chdir(tmp_path)
    Path("include").mkdir()
    Path("kernels").mkdir()
    for name in ("scale.cu", "kernels/scale.cu"):
        Path(name).write_text(BLOCKS["cuda"]["kernels.md"][0])


def test_no_block_is_in_a_language_that_nothing_checks() -> None:
    checked_here = {"python", "cuda", "cpp", "c", "sh", "jsonc", "yaml", "promql", "cmake"}
    assert set(BLOCKS) == checked_here | {"text", "diff"}  # output, and the fix that tests/manual applies


@pytest.mark.parametrize("page", BLOCKS["python"])
def test_a_pages_python_runs(device: str, page: str, capsys: pytest.CaptureFixture[str]) -> None:
    context = CONTEXT / Path(page).with_suffix(".py").name.lower()
    try:
        exec("\n".join([context.read_text() if context.exists() else "", *BLOCKS["python"][page]]), {})
    finally:
        oncejit.configure(cache_dir="")  # in place of one that the page froze
    printed = capsys.readouterr().out
    assert all(output in printed for output in BLOCKS["text"].get(page, ()))


def test_each_template_compiles(cpu: str) -> None:
    for code in all_blocks("cuda"):
        oncejit.load_source("manual", code).specializations()[0].compile("sm_90")


def test_the_cpp_compiles() -> None:
    """A whole program is a file that CMake builds. A piece becomes a function, with its includes before it."""
    programs = [file.read_text() for file in (*ROOT.glob("examples/*.cpp"), *CONTEXT.glob("*.cpp"))]
    source = '#include "context.hpp"\n'
    for number, code in enumerate(code for code in all_blocks("cpp") if code not in programs):
        includes, _, body = code.partition("\n\n") if code.startswith("#include") else ("", "", code)
        source += f"{includes}\nnamespace manual {{ void piece_{number}() {{\n{body}}} }}\n"
    Path("pieces.cpp").write_text(source)
    run("c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", f"-I{CONTEXT}", "pieces.cpp")


def test_the_c_compiles() -> None:
    """The pieces go on from the program, which tests/packaging also runs."""
    require(find_spec("tvm_ffi"), "apache-tvm-ffi, for DLPack's header")
    program, *pieces = all_blocks("c")
    given = "oncejit_engine* engine, DLDataType bf16, void* stream, DLTensor x, DLTensor weight, DLTensor out"
    functions = (f"void piece_{number}({given}) {{\n{code}}}\n" for number, code in enumerate(pieces))
    Path("pieces.c").write_text(program + "".join(functions))
    dlpack = Path(find_spec("tvm_ffi").origin).parent / "3rdparty/dlpack/include"
    run("cc", "-std=c99", "-fsyntax-only", "-Werror", f"-I{ROOT}/include", f"-I{dlpack}", "pieces.c")


def commands_of(page: str) -> Iterator[list[str]]:
    for code in BLOCKS["sh"][page]:
        run("bash", "-n", "-c", code)
        for command in re.split(r"\n| && | \| ", code.replace("\\\n", "")):
            if words := shlex.split(command, comments=True):
                yield words


@cache
@pytest.mark.parametrize("page", BLOCKS["sh"])
def test_a_pages_commands_work(page: str, tmp_path: Path) -> None:
    """Those of `oncejit` run. The rest would build, install or connect, so only their names are checked."""
    Path("kernels.json").write_text(
        '{"oncejit_manifest": 1, "templates": [{"file": "scale.cu", "specializations": [{"T": "f32"}]}]}'
    )
    command = (sys.executable, "-m", "oncejit")
    variables = {"ONCEJIT_EMULATE": "32", "ONCEJIT_CACHE_DIR": str(tmp_path / "cache")}
    for name, *arguments in commands_of(page):
        if name == "./dev":
            assert f"\n  {arguments[0]} " in (ROOT / "dev").read_text()
            assert all((ROOT / word).exists() for word in arguments if word.endswith(".py"))
        elif name == "export":
            options = PAGES["options.md"].read_text()
            assert all(f"`{word.partition('=')[0]}`" in options for word in arguments)
        elif name == "oncejit" and (arguments[0] == "doctor" or arguments[:2] == ["tune", "rope"]):
            usage = run(*command, arguments[0], "--help")  # these take long, and tests/tools runs them
            assert all(word in usage for word in arguments if word.startswith("--"))
        elif name == "oncejit":
            if "gfx942" in arguments:
                require(has_hiprtc(), "HIPRTC")
            run(*command, *(word.removeprefix("/opt/") for word in arguments), **variables)


def test_the_manifest_is_read(cpu: str) -> None:
    for code in all_blocks("jsonc"):
        Path("kernels.json").write_text(code)
        with pytest.raises(oncejit.FrozenError, match=r"(?s)rope<T=bf16 head_dim=64.*scale<T=f16"):
            oncejit.Engine(cache_dir="").freeze("kernels.json", targets="sm_90")


def test_the_queries_are_valid_and_of_real_metrics() -> None:
    require(shutil.which("promtool"), "promtool on PATH")
    as_rule = "groups: [{name: manual, rules: [{record: query, expr: '%s'}]}]"
    metrics = oncejit.Engine(cache_dir="").prometheus_text()
    for rules in (*all_blocks("yaml"), *(as_rule % code.strip() for code in all_blocks("promql"))):
        Path("rules.yaml").write_text(rules)
        run("promtool", "check", "rules", "rules.yaml")
        assert all(f"# TYPE {name} " in metrics for name in re.findall(r"oncejit_\w+", rules))


def test_the_cmake_is_that_of_the_project_which_uses_the_installed_library() -> None:
    consumer = (ROOT / "tests/packaging/consumer/CMakeLists.txt").read_text().replace("consumer", "app")
    for line in "".join(all_blocks("cmake")).splitlines():
        assert line.partition("#")[0].strip() in consumer


def test_each_link_leads_somewhere() -> None:
    for file in PAGES.values():
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", FENCE.sub("", file.read_text())):
            target = file.parent / path if path else file
            assert target.exists(), f"{file.name} links to {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{file.name} links to {path}#{anchor}"
