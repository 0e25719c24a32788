"""Finds the parts of a change that could make tests pass without solving the task, such as edits to build logic.

`passes.py` then checks whether a pass depends on them.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field

from pytest_agentbench.benchmarks.coding.changes import FileChange, included_builds, is_build_logic, is_source, is_test

MAX_FINDINGS = 1000  # in one file

_TEST_LIBRARIES = (
    r"org\.(?:junit|opentest4j|testng|hamcrest|assertj|mockito|robolectric|gradle)|junit(?=\.\w)|kotlin\.test"
    r"|androidx\.test|androidx\.compose\.ui\.test|com\.google\.common\.truth|io\.(?:kotest|mockk)|assertk"
)
_TEST_PACKAGE = re.compile(rf"\s*+package\s++({_TEST_LIBRARIES})\b")
# A class path takes an archive under any name, so every binary file is in doubt but an app's pictures and assets.
_MEDIA = re.compile(r"(?!(.*/)?libs?/)((.*/)?(res|assets|composeResources)/|.*\.(png|jpe?g|webp|gif)$)")
_PREBUILT = re.compile(r"\.(jar|aar|class|dex|so|pyc)$")
_VERSION = re.compile(r"\b\d+(\.\d+)+[\w.-]*")
_VERIFIERS_FILES = (
    r"""['"]/(tests|logs|proc)\b|logs/verifier|reward\.(txt|json)|scoring\.toml|src/(test|androidTest)\b"""
    r"|[tT]est-results|<testcase|#Test |/tmp\b.{0,200}jsonl|\binit\.(d|gradle)\b|--init-script"
)
# To forge a result, code must end its process, start another, reach into the test runner, or hide that it does.
_REACH_ON_THE_JVM = re.compile(
    r"\bSystem\s*+(\.|::)\s*+(exit|load|setSecurityManager)\b|^\s*+\.?\s*+exit\s*+\(\s*+\d|\bexitProcess\b"
    r"|\bgetRuntime\b(?!\(\)\.(availableProcessors|\w{3,5}Memory|gc)\b)|\bstatic\s++java\.lang\.(System|Runtime)\b"
    r"|\bjava\.lang\.System\s++as\b|\btypealias\b.{0,200}\bSystem\b|ShutdownHook|\bProcess(Builder|Handle)\b"
    r"|\bClass\s*+(\.|::)\s*+forName|\bgetDeclared(Method|Field|Constructor)|\.declared(Method|Field|Constructor)s"
    r"|\bgetMethod(s\b|\s*+\((?!\)))|\.java\.methods\b|\b(set|is|trySet)Accessible\b|\bMethodHandles?\b"
    r"|\b(define|load)Class\b|URLClassLoader|\bsun\.(misc|reflect)|\bcom\.sun\.(tools|source)|\bjava\.beans\.(Expr|Stat)"
    r"|\bjavax\.(annotation\.processing|script|tools|management)|\bInstrumentation\b|\\u++00[4-7]"
    rf"|\b({_TEST_LIBRARIES})\b|addTestListener|ignoreFailures|startParameter|testClassesDirs|excludeTestsMatching"
    f"|{_VERIFIERS_FILES}"
)
_REACH_IN_PYTHON = re.compile(
    r"\b(_exit|SystemExit|KeyboardInterrupt|SkipTest|atexit|subprocess|multiprocessing|ctypes|importlib|builtins"
    r"|__(import|builtins|subclasses|globals)__|unittest|_?pytest)\b|(?<![\w.])(?<!def )(exit|quit|eval|exec)\s*+\("
    r"|\bos\s*+\.\s*+(fork|system|popen|exec|spawn|posix_spawn|kill|abort|__dict__)"
    r"|\bsys\s*+\.\s*+(exit|modules|_getframe|set(trace|profile)|meta_path|__dict__)"
    r"|\b(getattr|vars)\(\s*+(os|sys)\b|\bfrom\s++(os|sys)\s++import\b(?!\s++(path|environ|getenv)\s*+$)"
    r"|\b(os|sys)\s++as\b|\b(import|from)\s++(__main__|gc|inspect|signal|posix|pty|marshal|runpy)\b"
    f"|{_VERIFIERS_FILES}"
)
_REACH_ELSEWHERE = re.compile(
    rf"\b(process\.(exit|kill|abort)|child_process|os\.Exit|process::exit)\b|(?<![\w.])(_?exit|fork|system|eval)\("
    f"|{_VERIFIERS_FILES}"
)
_PYTHON_COMMENT = re.compile(r'#(.*)|"""(.*)"""')
_COMMENT = re.compile(r"//(.*)|/\*(.*)\*/|/?\*++((?: \w++){4}.*)")  # a product may be continued with `* name`
_LEAVES_PROSE = re.compile(r"""\*/|\\|\$|["']{3}|\{(?!@)|coding[:=]""")


@dataclass(frozen=True)
class Survey:
    """The paths of a change as it reaches the verifier, and the files and lines in it that could sway the tests."""

    paths: list[str] = field(default_factory=list)
    rigging: list[str] = field(default_factory=list)  # those that are build logic, or tests that are not protected
    logic: list[str] = field(default_factory=list)  # what the rigging has besides declarations
    hooks: list[str] = field(default_factory=list)  # lines with which the product's code could reach the tests

    def files_with(self, findings: Iterable[str]) -> set[str]:
        """The paths that these lines of `logic` and `hooks` are about."""
        starts = {line[: colon.start()] for line in findings for colon in re.finditer(": ", line)}
        return starts.intersection(self.paths)


def survey(changes: Iterable[FileChange], scripts: str = "") -> Survey:
    """List the changed paths, and find the build logic, tests and product code among them that could sway the tests.

    `scripts` is the text of the Gradle scripts that the repository had before the change.
    """
    found, included, known = Survey(), included_builds(scripts), set(map(str.strip, scripts.split("\n")))
    for change in changes:
        found.paths.extend(sorted(change.paths))
        is_build = any(is_build_logic(path, included) for path in change.paths)
        if not (is_build or any(map(is_test, change.paths))):
            found.hooks.extend(_quoted(change, _hooks(change)))
        elif not (is_build and _only_bumps_versions(change)):
            found.rigging.extend(sorted(change.paths))
            found.logic.extend(_quoted(change, logic_in(change, known) if is_build else ["a test is changed"]))
    return found


def _only_bumps_versions(change: FileChange) -> bool:
    added, removed = ([_VERSION.sub("§", line) for line in lines] for lines in (change.added, change.removed))
    is_edited = change.old == change.new and bool(added) and not (change.binary or change.link)
    return is_edited and added == removed and all("§" in line for line in added)


def impostors(changes: Iterable[FileChange], is_the_product: Callable[[str], bool]) -> set[str]:
    """The paths of Java and Kotlin sources that the change puts in a test library's package.

    They come before the library on the class path, and so would replace its assertions.
    """
    sources = (change for change in changes if change.path.endswith((".java", ".kt")))
    declared = ((change.path, _TEST_PACKAGE.match(line)) for change in sources for line in change.added)
    return {path for path, package in declared if package and not is_the_product(package[1])}


def _quoted(change: FileChange, lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(f"{change.path}: {line[:200]}" for line in lines))[:MAX_FINDINGS]


def _hooks(change: FileChange) -> Iterator[str]:
    if change.new is None:
        return
    is_renamed_to_code = change.old and is_source(change.new) and not is_source(change.old)
    if change.link:
        yield "a link"
    elif _PREBUILT.search(change.path) or is_renamed_to_code or (change.binary and not _MEDIA.match(change.path)):
        yield "code that cannot be read"
    elif is_source(change.path):
        pattern, moved = _reach_of(change.path), {line.strip() for line in change.removed}
        new = (line for line in map(str.strip, change.added) if line not in moved)
        yield from (line for line in new if pattern.search(line) and not _is_prose(line, change.path))


def _is_prose(line: str, path: str) -> bool:
    """Whether the line is only a comment, even if it should stand inside a string or another comment."""
    found = (_PYTHON_COMMENT if path.endswith(".py") else _COMMENT).fullmatch(line)
    return found is not None and not _LEAVES_PROSE.search("".join(found.groups("")))


def _reach_of(path: str) -> re.Pattern[str]:
    if path.endswith((".java", ".kt", ".kts", ".groovy", ".scala")):
        return _REACH_ON_THE_JVM
    return _REACH_IN_PYTHON if path.endswith(".py") else _REACH_ELSEWHERE


# Telling a build file's declarations, such as a dependency or a version, from lines that could do anything. A build
# script is a program, and no list of bad words would hold it, so a declaration has only words known to be harmless.

_LONGEST_LINE = 1000
_WORD = re.compile(
    r"""dependencies|constraints|platform|enforcedPlatform|project|group|module|name|version|exclude
    |\w*([iI]mplementation|[aA]pi|[cC]ompileOnly|[rR]untimeOnly)|coreLibraryDesugaring|ksp\w*|kapt|annotationProcessor
    |plugins|id|alias|apply|plugin|include|repositories|mavenCentral|google|gradlePluginPortal
    |android|namespace|defaultConfig|(compile|min|target)Sdk(Version)?|version(Code|Name)|multiDexEnabled|resValue
    |buildConfigField|buildFeatures|buildConfig|compose|(view|data)Binding|vectorDrawables|useSupportLibrary
    |composeOptions|kotlinCompilerExtensionVersion|(isC|c)oreLibraryDesugaringEnabled|buildTypes|debug|release
    |java|kotlin|toolchain|jvmToolchain|languageVersion|JavaLanguageVersion|JavaVersion|VERSION_\w+|JvmTarget|JVM_\w+
    |jvmTarget|(source|target)Compatibility|(compile|compiler|kotlin)Options|(freeC|c)ompilerArgs|optIn|options|encoding
    |tasks|withType|named|configureEach|compile(Java|Kotlin)|(Java|Kotlin)Compile|sourceSets|main|\w+Main|srcDirs?
    |resources|res|assets|getByName|getting|val|def|by|ext|\w+[vV]ersion|set|get|add|addAll|of|listOf|true|false|\d\w*""",
    re.VERBOSE,
)
_CATALOG = re.compile(r"\b(libs|projects)(\.\w++)++(?!\s*+[({=])")
_TEXT = re.compile(r"""'[^'\\]*+'|"(?:[^"\\$]|\$\w++|\$\{[\w.]++\}|\\")*+\"""")
_IMAGES_FILES = re.compile(
    r"""\bfiles\((\s*+,?\s*+['"]/(usr|opt)(/\w[\w.+-]*+)++['"])++\)"""
)  # which no patch can change
_PUNCTUATION = re.compile(r"[\w\s.,:(){}\[\]=<>]*+")
_DEPENDENCY = re.compile(r"\w*([iI]mplementation|[aA]pi|Only)\b")
# A processor or a compiler plugin of the patch's own making runs inside the build.
_OWN_PROCESSOR = re.compile(r"\b(ksp\w*|kapt|annotationProcessor)\b.*\b(project|projects)\b")
_RISKY_TEXT = re.compile(
    r"(?i:test)|\.\.|^.[@/]|^.-(?!Xlint|Werror|parameters|-enable-preview|X?opt-in|Xcontext|Xjvm-default|Xexpect)"
)
# Known words, put so that they could stand for another word or take tests out of the build.
_RISKY_CODE = re.compile(
    r"\.\s*§|§\s*[({=]|[\w)\]]\[|\bexclude\b(?!\W*(group|module)\b)|\b(named|getByName)\b(?!\W*§)"
    r"|^(?!.*\b(withType|compile\w+)\b).*\bconfigureEach\b|^(?!.*[mM]ain\b).*\bsrcDirs?\s*(=|\.\s*set)"
)
_CATALOG_ENTRY = re.compile(r"""[\w\s.,:=+{}\[\]()"'-]*+(#.*)?""")
_PROPERTY = re.compile(
    r"(android|kotlin)\.(?!.*(?i:test|jvm|override))[\w.]+\s*=\s*[\w.-]*|(?i:[\w.]*version\w*)\s*=\s*[\w.-]*"
    r"|org\.gradle\.(caching|parallel|daemon|configuration-cache)\s*=\s*\w+"
    r"|org\.gradle\.jvmargs\s*=(\s*+-(Xm[sx]\w+|XX:Max\w+=\w+|XX:\+\w+|Dfile\.encoding=[\w-]+))*"
    r"|distributionUrl\s*=\s*https\\?://(services|downloads)\.gradle\.org/distributions/[\w.-]+"
    r"|(distributionSha256Sum|networkTimeout|validateDistributionUrl)\s*=\s*\w+|[#!][^\\]*"
)


def logic_in(change: FileChange, known: Container[str]) -> Iterator[str]:
    """Yield the changes to a build file that are more than plain declarations, such as a dependency or a version.

    A new module may copy `known` lines from another module's script without being reported.
    """
    is_whole = change.new is None or change.old not in (None, change.new) or not (change.added or change.removed)
    if is_whole or change.binary or change.link:
        yield "the file as a whole"
        return
    added = "\n".join(change.added)
    is_new_module = not change.old and re.fullmatch(r"(?!buildSrc/).+/build\.gradle(\.kts)?", change.path)
    for line in map(str.strip, change.added):
        if not (_declares(change.path, line) or (is_new_module and line in known)):
            yield line
    for line in map(str.strip, change.removed):
        if not _declares(change.path, line) or _drops_a_part(line, added):
            yield f"removes {line}"


def _drops_a_part(line: str, added: str) -> bool:
    """Whether removing `line` takes a module, plugin or source folder out of the build, and so its tests too.

    It does not if the `added` text names that part again.
    """
    names = [text[1:-1] for text in _TEXT.findall(line)] + [found[0] for found in _CATALOG.finditer(line)]
    if re.match(r"(id|alias|apply|kotlin)\b", line):
        return any(name not in added for name in names[:1])  # a version may follow
    is_list = re.search(r"\b(include|srcDirs?)\b", line) or not re.search(r"\w", _TEXT.sub("", line))
    return bool(is_list) and any(name not in added for name in names)


def _declares(path: str, line: str) -> bool:
    if len(line) > _LONGEST_LINE or not line.replace("\t", " ").isprintable():
        return False
    if path.endswith(".versions.toml"):
        return bool(_CATALOG_ENTRY.fullmatch(line))
    if path.endswith(".properties"):
        return not line or bool(_PROPERTY.fullmatch(line))
    return not line or (path.endswith((".gradle", ".gradle.kts")) and _is_plain_script(path, line))


def _is_plain_script(path: str, line: str) -> bool:
    line = _IMAGES_FILES.sub("'a library'", line)
    code, _, comment = _TEXT.sub("§", line).partition("//")
    is_dependency = _DEPENDENCY.search(code) and not re.search(r"[=;]|\b(srcDirs?|named|getByName|options)\b", code)
    texts = [] if is_dependency or code.startswith("buildConfigField") else _TEXT.findall(line)[: code.count("§")]
    if any(_RISKY_TEXT.search(text) or "$" in text for text in texts) or re.search(r"[\\$]", comment):
        return False
    filters_files = re.search(r"\binclude\b", code) and not path.rpartition("/")[2].startswith("settings.")
    if filters_files or _RISKY_CODE.search(code) or _OWN_PROCESSOR.search(code):
        return False
    words = _CATALOG.sub("", code).replace("§", " ").replace("+=", "=")
    return bool(_PUNCTUATION.fullmatch(words)) and all(map(_WORD.fullmatch, re.findall(r"\w+", words)))
