import base64
import re
from urllib.parse import quote, unquote

import pytest

from pytest_agentbench.core import secrets as secrets
from tests.support.servers import Answer, chat, error

KEY = "sk-planted-0123456789abcdefghij"
LOUD = ("-l", "-vv", "-rA", "--junitxml=own.xml", "-ojunit_logging=all", "--log-level=DEBUG")


def assert_nowhere(project, run, secret):
    files = [path for path in project.path.rglob("*") if path.is_file() and path.suffix not in (".yaml", ".py", ".pyc")]
    assert any(path.name == "result.json" for path in files), run
    assert [path for path in files if secret[:14].encode() in path.read_bytes()] == []
    assert secret[:14] not in run.text


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_key_reaches_no_output(project, own, scripted, workers):
    server = scripted(lambda request: chat("x" * 380 + request.headers["authorization"]))
    args = own(
        """
        echoed = model.ask(attempt, "hello")
        print(echoed, vars(model.endpoint))
        attempt.details["echoed"] = attempt.once("echoed", lambda: echoed)
        attempt.save("log.txt", echoed)
        import logging, warnings
        warnings.warn(echoed)
        logging.error(echoed)
        record_property("echoed", echoed)
        if task.id == "e": pytest.skip(echoed)
        if task.id == "g": pytest.xfail(echoed)
        if task.id == "f": assert echoed == "x"
        if task.id == "a": raise RuntimeError(echoed)
        if task.id == "b": raise InfraError(echoed)
        if task.id == "c": assert "MISSING" in os.environ
        assert not echoed, echoed
    """,
        "abcdefg",
        "model, record_property",
    )
    logs = "--log-cli-level=ERROR", "--log-file=own.log"
    run = project.pytest(*args, *server.flags, *LOUD, *logs, workers, env={"MODEL_API_KEY": f"{KEY}\n"})
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert_nowhere(project, run, KEY)


def test_the_end_of_a_key_that_pytest_has_shortened_is_masked(project, own):
    args = own("assert 'Bearer ' + os.environ['MODEL_API_KEY'] == 'x'", "a")
    run = project.pytest(*args, env={"MODEL_API_KEY": KEY})
    assert "...[secret]" in project.results()["a"]["message"], run
    assert_nowhere(project, run, KEY[-10:])


@pytest.mark.parametrize("form", ["http://user:{key}@{host}/v1", "http://{host}/v1?api_key={key}"])
def test_credentials_in_the_url_are_not_stored(project, own, scripted, form):
    server = scripted(lambda _: Answer(KEY.encode(), 401))
    url = form.format(key=KEY, host=server.url.removeprefix("http://"))
    run = project.pytest(
        *own("model.ask(attempt, 'hi')", fixtures="model"), "--bench-model=m", f"--bench-base-url={url}", *LOUD
    )
    assert_nowhere(project, run, KEY)


def test_short_key_that_a_server_echoes(project, own, scripted):
    server = scripted(lambda request: Answer({"error": f"bad: {request.headers['authorization']}"}, 401))
    run = project.pytest(
        *own("model.ask(attempt, 'hi')", fixtures="model"), *server.flags, env={"MODEL_API_KEY": "zq-7x"}
    )
    assert_nowhere(project, run, "zq-7x")


def test_echoed_header_is_masked_and_an_ordinary_word_as_key_damages_no_file(project, own, scripted):
    server = scripted(lambda request: Answer({"error": f"bad: {request.headers['x-tok']}"}, 401))
    project.write("agentbench.yaml", f"model: {{headers: {{x-tok: {KEY}}}}}")
    args = own("model.ask(attempt, 'hi')", fixtures="model")
    assert_nowhere(project, project.pytest(*args, *server.flags, env={"MODEL_API_KEY": "agentbench.plan"}), KEY)
    assert "1 infra error" in project.agentbench("report", "run/junit.xml").text


def test_stand_in_key_does_not_alter_stored_work(project, own, scripted):
    args = own("assert attempt.load(attempt.save('patch', 'a placeholder')) == b'a placeholder'", "a", "model")
    run = project.pytest(*args, *scripted(lambda _: chat("")).flags, env={"MODEL_API_KEY": "placeholder"})
    assert run.code == 0, run


def test_keys_that_the_harness_itself_never_uses_are_masked(project, own):
    args = own("raise RuntimeError(os.environ['OTHER_API_KEY'] + os.environ['MODEL_API_KEY'])", "a")
    run = project.pytest(*args, env={"OTHER_API_KEY": KEY, "MODEL_API_KEY": "short-zq-7x"})
    assert_nowhere(project, run, KEY)
    assert project.results()["a"]["message"] == "RuntimeError: [secret][secret]"


STYLES = ("OPENROUTER_KEY", "togetherApiKey", "GROQ_APIKEY2", "AZURE_KEY_PROD", "db_password", "GH_PAT", "MYSQL_PWD")
ORDINARY = {"SORT_KEY": "instruction", "CACHE_KEY": "osworld-g-practice", "TOKEN_LIMIT": "100000000"}
ORDINARY |= {"SSH_AUTH_SOCK": "/tmp/ssh-Xq3vB7kL9z/agent.41", "USE_API_KEY": "disabled"}
RAISING_AGENT = """
    import os

    os.environ["IMPORTED_KEY"] = os.environ["PLANTED"][::-1]  # as a .env file would

    def solve(screen):
        os.environ["LATE_KEY"] = os.environ["PLANTED"].swapcase()
        said = " ".join(os.environ[name] for name in os.environ["NAMES"].split())
        print(said)
        raise RuntimeError(said)
"""


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_an_agents_exception_shows_no_key_whatever_its_variable_is_called(project, workers):
    keys, planted = {name: f"{n}Zq8vT3xWp9LmRk2bY7cD{n}" for n, name in enumerate(STYLES)}, "u5HnB1sK6jGd0aXy4eMw"
    env = keys | ORDINARY | {"PLANTED": planted, "NAMES": " ".join([*keys, "IMPORTED_KEY", "LATE_KEY", *ORDINARY])}
    project.write("mine.py", RAISING_AGENT)
    args = "--bench=osworld-g", "--bench-demo", "--bench-agent=mine.py:solve", "--bench-param=limit=2"
    run = project.pytest(*args, "--bench-out=run", *LOUD, workers, env=env)
    for key in (*keys.values(), planted[::-1], planted.swapcase()):
        assert_nowhere(project, run, key)
    said = " ".join(["[secret]"] * 9 + list(ORDINARY.values()))
    assert [said in result["message"] for result in project.results().values()] == [True, True], run
    assert project.metrics("osworld-g-practice")["scored"] == 2


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("OPENROUTER_KEY", "sk-or-plain-words", "[secret]"),
        ("vllm.key", "our-team-shared-key-2026", "[secret]"),
        ("SERVICE_KEY", "123e4567-e89b-12d3-a456-426614174000", "[secret]"),
        ("AWS_SECRET_ACCESS_KEY", "/Jalr3tnFEMI/K7MDENG/bPxRfiCYzq8vT3xWp9L", "[secret]"),
        ("PGPASSWORD", "correct horse battery", "[secret]"),
        ("SMTP_PASS", "Tr0ub4dor&3", "[secret]"),
        ("GEMINI_KEYS", "Zq8vT3xWp9Lm,Rk2bY7cD4eF6", "[secret],[secret]"),
        ("AUTH_HEADER", "Bearer Zq8vT3xWp9Lm", "Bearer [secret]"),
        (
            "GCP_CREDENTIALS",
            '{"type": "service_account", "k": "Zq8vT3xWp9Lm"}',
            '{"type": "service_account", "k": "[secret]"}',
        ),
        ("DATABASE_URL", "postgres://me:Zq8vT3xWp9Lm@db/a", "postgres://me:[secret]@db/a"),
        ("DATABASE_URL", "postgres://postgres:postgres@db/a", None),
        ("POSTGRES_PASSWORD", "postgres", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", "keys/project-4f9a1c77e2b3.json", None),
        ("HF_TOKEN", "~/.cache/huggingface/token", None),
        ("SHELL_SESSION_KEY", "1234567890123456", None),
        ("MODEL_KEY", "Qwen/Qwen3-VL-30B-A3B-Instruct", None),
        ("MODEL_KEY", "claude-sonnet-4-5-20250929", None),
        ("TASK_KEY", "SystemBrightnessMaxVerify", None),
        ("KEY_VARIABLE", "COMPANY_OPENROUTER_API_KEY", None),
        ("OAUTH_SERVER", "http://127.0.0.1:8000/v1", None),
        ("EOS_TOKEN", "<|endoftext|>", None),
        ("FAIL_TO_PASS", "Zq8vT3xWp9Lm", None),
        ("MAX_TOKENS", "Zq8vT3xWp9Lm", None),
    ],
)
def test_which_values_are_masked(monkeypatch, name, value, shown):
    monkeypatch.setattr(secrets, "_known", ())
    monkeypatch.setenv(name, value)
    secrets.remember_keys()
    assert secrets.scrub(value) == (shown or value)


@pytest.mark.parametrize("url_variable", ["MODEL_BASE_URL", "OPENAI_BASE_URL"])
def test_the_resume_command_works_in_a_terminal_that_has_only_the_keys(project, own, scripted, url_variable):
    server = scripted(lambda _: error(401, "no"))
    # Without the variable, a request would go to the provider. The proxy keeps it on this machine.
    keys = {"MODEL_API_KEY": KEY, "TEAM": "blue-team", "https_proxy": server.url, "HTTPS_PROXY": server.url}
    project.write("agentbench.yaml", "model: {params: {temperature: '${HEAT:-0}'}, headers: {x-team: '${TEAM}'}}")
    env = {"MODEL_NAME": "it's mine", url_variable: server.url, "HEAT": "0.5"}
    env |= {"PYTEST_ADDOPTS": f"{project.env['PYTEST_ADDOPTS']} --bench-runs 2"}
    run = project.pytest(*own("model.ask(attempt, 'hi')", "a", "model"), env=env | keys)
    for private in (KEY, "blue-team"):
        assert_nowhere(project, run, private)
    server.script = lambda _: chat("hi")
    assert (resumed := project.finish(run, keys)).code == 0, resumed
    sent = server.requests[-1].json
    assert (sent["model"], sent["temperature"], project.metrics()["passed"]) == ("it's mine", 0.5, 2)


def test_the_resume_command_asks_for_a_variable_that_holds_a_key(project, own, scripted):
    server = scripted(lambda _: error(401, "no"))
    env = {"MODEL_BASE_URL": f"{server.url}/v1?api_key={KEY}"}
    run = project.pytest(*own("model.ask(attempt, 'hi')", "a", "model"), env=env | {"MODEL_NAME": "m"})
    assert_nowhere(project, run, KEY)
    server.script = lambda _: chat("hi")
    project.finish(run).refused("MODEL_BASE_URL", code=(1, 2, 127))
    assert project.finish(run, env).code == 0


def test_resume_command_of_the_xdist_controller_holds_no_key(project, own):
    url = f"--bench-base-url=http://127.0.0.1:1/v1?api_key={KEY}"
    run = project.pytest(*own("raise InfraError('no')", "a", "model"), "--bench-model=m", url, "-n1")
    assert "To finish the run" in run.text
    assert_nowhere(project, run, KEY)


AWKWARD = "planted/0123+4567=89abcdefghij"


@pytest.mark.parametrize(
    "given",
    [
        f"--bench-model-param=extra_headers.Authorization=Bearer {AWKWARD}",
        f"--bench-model-param=extra_headers={{X-Custom: {AWKWARD}}}",
        f"--bench-base-url=http://HOST/v1?api_key={quote(AWKWARD, safe='')}",
        f"--bench-base-url=http://HOST/v1?code={quote(AWKWARD, safe='')}",
        f"--bench-base-url=http://user:{quote(AWKWARD, safe='')}@HOST/v1",
    ],
)
def test_a_key_in_an_argument_is_masked_in_every_form_and_the_resume_command_runs(project, own, scripted, given):
    def echo(request):
        return error(
            401, f"{request.headers.get('authorization')} {request.path} {unquote(request.path)} {request.json}"
        )

    server = scripted(echo)
    given = given.replace("HOST", server.url.removeprefix("http://"))
    flags = server.flags[:1] if "base-url" in given else server.flags
    run = project.pytest(*own("model.ask(attempt, 'hi')", "a", "model"), *flags, given, *LOUD)
    for form in (AWKWARD, quote(AWKWARD, safe=""), base64.b64encode(f"user:{AWKWARD}".encode()).decode()):
        assert_nowhere(project, run, form)
    server.script = lambda _: chat("hi")
    assert project.finish(run).code == 0
    first, last = server.requests[0], server.requests[-1]
    assert (last.path, last.headers, last.body) == (first.path, first.headers, first.body)


def test_a_short_key_within_the_agents_work_changes_only_the_stored_copy(project, own):
    body = """
        work = attempt.once("work", lambda: {"text": "+1234567890", "file": attempt.save("file", "call +1234567890")})
        if not os.path.exists("repaired"): raise InfraError("not yet")
        assert (work["text"], attempt.load(work["file"])) == ("+1234567890", b"call +1234567890")
    """
    env = {"MODEL_API_KEY": "12345678"}
    run = project.pytest(*own(body, "a"), env=env)
    project.write("repaired", "")
    assert project.finish(run, env).code == 0
    assert_nowhere(project, run, "+12345678")


def test_a_models_words_are_no_commands_for_a_ci_log(project, own, scripted):
    words = "##[error]a ##vso[task.complete result=Failed]b\n::error::c\n  ::stop-commands::d ##teamcity[e]"
    args = own("print(said := model.ask(attempt, 'hi')); assert not said, said", "a", "model")
    run = project.pytest(*args, *scripted(lambda _: chat(words)).flags, "-rA")
    for text in (run.text, project.agentbench("report", "run", "--json").text):
        assert not re.search(r"##\w*\[|^\s*::", text, re.MULTILINE), text
    assert "task.complete" in run.text


def test_a_key_in_the_urls_path_in_a_json_header_or_in_an_html_page(project, own, scripted):
    in_path, in_json = "Zq8vT3xWp9LmRk2bY7cD4eF6h", "sk-inner-0123456789abcdefghij"
    server = scripted(lambda _: Answer(f"<p>{AWKWARD.replace('/', '&#x2F;')} {in_json}".encode(), 401))
    project.write("agentbench.yaml", f"""model: {{headers: {{x-config: '{{"api_key": "{in_json}"}}'}}}}""")
    args = (
        *own("model.ask(attempt, 'hi')", "a", "model"),
        "--bench-model=m",
        f"--bench-base-url={server.url}/{in_path}/v1",
    )
    run = project.pytest(*args, env={"MODEL_API_KEY": AWKWARD})
    for key in (in_path, in_json, AWKWARD[8:]):
        assert_nowhere(project, run, key)
