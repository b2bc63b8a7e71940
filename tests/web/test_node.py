"""The JavaScript client in Node, installed from `npm pack`, against a real server."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from tests.format_1.make import counted
from tests.support.checks import assert_same
from tests.support.served import TOKEN, connect_saved, serving, start_server
from tests.web.programs import compile_program, read_guide

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SCRIPT = """
import {{ readFileSync, writeFileSync }} from "node:fs";
import {{ connect, DataFrame, SlotwiseError }} from "slotwise";

const {{ {names} }} = {given};
const say = (value) => console.log(JSON.stringify(value));
const describe = (error) => (error instanceof SlotwiseError ? `${{error.name}}: ${{error.cause}}` : error.stack);
const refusal = (promise) => promise.then(() => "none", describe);
{code}
"""


@pytest.fixture(scope="module")
def project(npm, tmp_path_factory):
    """A user's project, which has installed the package and nothing else."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    # Two processes of pytest may pack at once, so each does it in a copy.
    copy = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "web", copy / "web", ignore=shutil.ignore_patterns("node_modules", "dist", "build"))
    (copy / "dev.py").symlink_to(ROOT / "dev.py")
    for command, where in (["ci"], copy / "web"), (["pack", f"--pack-destination={folder}"], copy / "web"):
        subprocess.run([npm, *command, "--no-audit", "--no-fund"], cwd=where, check=True)
    subprocess.run([npm, "install", "--offline", "--no-audit", next(folder.glob("*.tgz"))], cwd=folder, check=True)
    (folder / "tsc").symlink_to(copy / "web/node_modules/.bin/tsc")
    return folder


@pytest.fixture
def node(project, tmp_path):
    """Starts a script with these variables. It must end by itself, whether or not it closes its connections."""

    def start(code, **given):
        script = project / f"{tmp_path.name}.js"
        script.write_text(
            SCRIPT.format(names=", ".join(given), given=json.dumps(given, default=np.ndarray.tolist), code=code)
        )
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(["node", script], cwd=tmp_path, text=True, **pipes)

    return start


def finish(process):
    """Returns all that the script has said."""
    out, errors = process.communicate(timeout=300)
    assert not process.returncode, errors
    return [*map(json.loads, out.splitlines())]


def test_the_package_has_its_types_and_its_licences(project):
    (project / "user.ts").write_text(
        'import { connect, RowError, type Value } from "slotwise";\n'
        'const value: Value = await (await connect("http://localhost", { timeout: 3 })).call([[1]]);\n'
        "// @ts-expect-error\n"
        "const row: string = new RowError(0, String(value), '').row;\n"
    )
    options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022", "user.ts"]
    assert subprocess.run([project / "tsc", *options], cwd=project, capture_output=True, text=True).stdout == ""
    dist = project / "node_modules/slotwise/dist"
    assert "valibot" in (dist / "licenses.txt").read_text() and any(dist.glob("licenses/*/*/lattigo/*/LICENSE"))


@pytest.mark.parametrize("name", ["logistic", "network", "two_outputs", "rows", "public", "wrapping", "stored"])
def test_a_call_gives_what_the_program_does(node, tmp_path, name):
    program, given = compile_program(name)
    values = [each.to_dict("list") if hasattr(each, "columns") else each for each in given]
    with serving(tmp_path, "--token", TOKEN, program=program) as (url, _):
        code = "say(await (await connect(url, { token })).call(...values));"
        (got,) = finish(node(code, url=url, token=TOKEN, values=values))
    expected = program.simulate(*given)
    for ours, theirs in zip(got, expected, strict=True) if isinstance(expected, tuple) else [(got, expected)]:
        ours = np.array([[*row.values()] for row in ours] if hasattr(theirs, "columns") else ours)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, atol=2e-3)
        else:
            assert ours.tolist() == theirs.tolist()


def test_arguments_go_by_name_and_misuse_is_refused(node, tmp_path):
    program, (x, bias, y) = compile_program("public")
    code = """
    const stages = new Set();
    const remote = await connect(url, { token, onProgress: ({ stage }) => stages.add(stage) });
    const [short, full] = await Promise.all([remote.call({ y: y.slice(0, 2), arg1: bias, x: x.slice(0, 2) }),
                                             remote.call(x.map((row) => Float32Array.from(row)), bias, y)]);
    say([short[0], full[0], [...stages].sort(), remote.bytesSent.keys - remote.keyBytes]);
    say(await Promise.all([
      remote.call(x, bias), remote.call({ x, bias }), remote.call({ x, bias, y, z: 1 }), remote.call(x, "1", y),
      remote.call(x, bias, y.slice(0, 2)), remote.state(), connect(url), connect("ftp://a:secret@b"),
      connect(url, { token, secretKey: remote.exportKey().slice(1) }), connect(url, { token, keepKeys: true }),
      connect(url + "/elsewhere", { token }), connect(url, { token, fingerprint: "00" }),
    ].map(refusal)));
    await remote.close();
    say(await refusal(remote.call(x, bias, y)));
    """
    with serving(tmp_path, "--token", TOKEN, program=program) as (url, _):
        (short, full, stages, wrapping), refusals, closed = finish(
            node(code, url=url, token=TOKEN, x=x, bias=bias, y=y)
        )
    for got, rows in (short, 2), (full, 4):
        np.testing.assert_allclose(got, program.simulate(x, bias, y)[0][:rows], atol=2e-3)
    assert stages == ["decrypting", "encrypting", "evaluating", "making keys", "sending", "sending keys"]
    assert wrapping == 72 + 8 * len(program._bundle.spec.keys)  # the keys went once, in one envelope
    starts = [
        "InputError: the program takes 3 arguments, but is given 2",
        "InputError: arg2 (y) is not given",
        "InputError: z is not an argument",
        "InputError: arg1 holds '1', but the program takes float64",
        "InputError: the arguments of one batch differ in their rows",
        "InputError: this server keeps nothing",
        "TokenError: the server's token is missing",
        "InputError: this is not a URL",
        "FormatError: this is not a secret key",
        "InputError: keepKeys needs a browser",
        f"BackendError: {url}/elsewhere/ does not answer as slotwise does",
        "FormatError: the server has the program",
        "BackendError: this connection is closed",
    ]
    assert [said[: len(start)] for said, start in zip([*refusals, closed], starts, strict=True)] == starts


def test_slips_of_javascript_are_refused_and_a_faulty_callback_spoils_nothing(node, tmp_path):
    code = """
    const remote = await connect(url, { onProgress() { throw new Error("the caller's fault"); } });
    const row = { age: 30, pay: null, job: "nurse" };
    say((await remote.call(row))[0]);
    say(await Promise.all([
      remote.call({ ...row, pay: undefined }), remote.call([row, { age: 30, pya: 2, job: "nurse" }]),
      remote.call(new DataFrame(["age", "pay", "job"], ["531"])), (async () => new DataFrame())(),
      connect(url, { fingerPrint: "00" }), connect(url, "a token"), connect(url, null), connect(url, { token: 123 }),
    ].map(refusal)));
    """
    with serving(tmp_path, program=compile_program("two_outputs")[0]) as (url, _):
        labels, refusals = finish(node(code, url=url))
    assert labels == ["=yes"]
    assert refusals == [
        "RowError: in row 0, column 'pay' is undefined",
        "RowError: in row 1, column 'pay' is undefined",
        "InputError: the rows of this table differ in their lengths",
        "InputError: a DataFrame takes a list of names and a list of rows",
        "InputError: there is no option 'fingerPrint'",
        *["InputError: the options must be an object"] * 2,
        "InputError: token has a value that it cannot take",
    ]


def test_a_fingerprint_pins_which_name_is_the_public_argument(node, tmp_path):
    specs = sw.Secret((), "int64", (0, 9999)), sw.Public((), "int64", (0, 9999))
    honest, swapped = sw.compile(lambda pay, year: pay + year, *specs), sw.compile(lambda year, pay: year + pay, *specs)
    assert honest._bundle.fingerprint == swapped._bundle.fingerprint
    with serving(tmp_path, program=honest) as (url, _):
        (pin,) = finish(node("say((await connect(url)).program.fingerprint);", url=url))
    with serving(tmp_path, program=swapped) as (url, _):
        (said,) = finish(node("say(await refusal(connect(url, { fingerprint })));", url=url, fingerprint=pin))
    assert said.startswith("FormatError: the server has the program")


def test_the_guides_example_prints_what_it_says(project, tmp_path):
    with serving(tmp_path, program=compile_program("logistic")[0]) as (url, _):
        (project / "ask.mjs").write_text(example := read_guide("js", url))
        assert f"// {subprocess.check_output(['node', 'ask.mjs'], cwd=project, text=True)}" in example


def test_another_backend_is_refused(node, tmp_path):
    with serving(tmp_path, backend="seal") as (url, _):
        assert "for the seal backend" in finish(node("say(await refusal(connect(url)));", url=url))[0]


def test_a_short_stored_table_is_shared_with_python_through_the_key_file(node, tmp_path):
    program, (table, query) = compile_program("stored")
    code = """
    const remote = await connect(url);
    writeFileSync("key", remote.exportKey());
    say(await refusal(remote.call(query)));
    await remote.store({ table });
    say(await remote.call(query));
    """
    with serving(tmp_path, "--data", "data", program=program) as (url, _):
        refused, got = finish(node(code, url=url, table=table[:150], query=query))
        assert "has not been stored" in refused and got == (table[:150] @ query).tolist()
        assert sw.connect(url, secret_key=tmp_path / "key")(query).tolist() == got


def test_an_update_that_gets_no_answer_counts_once_when_it_is_sent_again(node, tmp_path):
    compile_program("state")[0].save(tmp_path / "program")
    url, server = start_server(tmp_path, "--data", "data")
    code = """
    const owner = await connect(url, { secretKey: readFileSync("key"), timeout: 2 });
    const party = await connect(url, { token: invitation });
    say([await party.call([1, 0, 0]), await owner.state(), await refusal(party.state())]);
    const lines = process.stdin[Symbol.asyncIterator]();
    await lines.next();
    const error = await owner.call([0, 5, 0]).catch((error) => error);
    say(error.name);
    await lines.next();
    say([await error.retry(), await error.retry(), await owner.state()]);
    await owner.delete();
    say(await refusal(owner.state()));
    """
    try:
        (owner := connect_saved(url, tmp_path / "key")).store([1, 2, 3])
        script = node(code, url=url, invitation=owner.invite())
        none, state, refused = json.loads(script.stdout.readline())
        assert (none, state) == (None, [2, 2, 3]) and "only make calls" in refused
        server.terminate()
        server.communicate()
        print(file=script.stdin, flush=True)
        assert json.loads(script.stdout.readline()) == "UnconfirmedError"
        _, server = start_server(tmp_path, "--data", "data", "--port", url.rpartition(":")[2])
        print(file=script.stdin, flush=True)
        totals, deleted = finish(script)
        assert totals == [[2, 7, 3]] * 3 and "has not been stored" in deleted
    finally:
        server.terminate()
        server.communicate()


@pytest.mark.filterwarnings("ignore:this program was compiled under older limits")
def test_a_program_and_a_key_of_format_1_work(node, tmp_path):
    folder = ROOT / "tests/format_1/lattigo_bgv"
    shutil.copy(folder / "program", tmp_path)
    x, bias = np.load(folder / "arguments.npz").values()
    url, server = start_server(tmp_path, "--data", "data")
    try:
        code = "say(await (await connect(url, { secretKey: readFileSync(key) })).call(x, bias));"
        (got,) = finish(node(code, url=url, key=str(folder / "secret_key"), x=x, bias=bias))
    finally:
        server.terminate()
        server.communicate()
    assert_same(np.array(got), counted(x, bias), 0)
