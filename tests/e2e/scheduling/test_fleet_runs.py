"""`run` over a namespace or a pattern, and `run all`."""

import pytest

from harness.api import Api
from harness.effects import error_line, plant_orphan, untouched
from harness.fleet import add_folder_catalog, set_policy, small_table, start_of
from harness.product import Cli, serve
from harness.tables import Lake, read_snapshots, rows

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
NAMES = ["sales.orders", "sales.offers", "sales.items", "sales.eu.orders", "sales_old.orders", "db.sales"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    lake, cli = Lake(folder), Cli("--data-dir", folder / "data-dir")
    made = {name: small_table(lake, name) for name in NAMES}
    lake.register(cli)
    return lake, cli, made


def actions(result):
    return [process["processType"].lower() for process in result["processes"]]


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("lake.sales", NAMES[:4]),
        (" LAKE.Sales ", NAMES[:4]),
        ("lake.sales.*", NAMES[:4]),
        ("lake.sales.eu", ["sales.eu.orders"]),
        ("lake.sales.o*", NAMES[:2]),
        ("lake.sales.{items,offers}", NAMES[1:3]),
        ("lake.*.orders", ["sales.orders", "sales.eu.orders", "sales_old.orders"]),
        ("lake.*", NAMES),
    ],
)
def test_a_namespace_or_a_pattern_cleans_just_its_tables(target, names, fleet):
    _, cli, made = fleet
    orphans = {name: plant_orphan(table) for name, table in made.items()}
    result = cli.run(SWEEP, target)
    assert {name for name, orphan in orphans.items() if not orphan.exists()} == set(names)
    ends = sorted((process["table"], process["status"]) for process in result["processes"])
    assert (ends, result["refusals"]) == (sorted((f"lake.{name}", "SUCCESS") for name in names), [])


def test_a_dry_run_and_settings_reach_every_table(fleet):
    lake, cli, made = fleet
    for table in made.values():
        plant_orphan(table)
    with untouched(lake.warehouse):
        planned = cli.run(SWEEP, "lake.sales", "--dry-run")["processes"]
        cli.run(SWEEP, "lake.sales", settings={"clean-orphan-file.min-existing-time-minutes": "99d"})
        text = cli("run", SWEEP, "lake.sales", "--dry-run").stdout
    assert [process["summary"]["files-planned"] for process in planned] == ["1"] * 4
    assert all(f"lake.{name}" in text for name in NAMES[:4])


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([SWEEP, "lake.nope"], 1, "lake.nope"),
        ([SWEEP, "lake.sales.z*"], 1, "lake.sales.z*"),
        ([SWEEP, "pond.*"], 1, 'no catalog "pond"'),
        ([SWEEP, "lake.sales.[a"], 2, "[a"),
        ([SWEEP, "lake.sales", "--set=trash.retension=1d"], 2, "did you mean trash.retention?"),
        ([SWEEP, "lake.sales", "--no-wait"], 2, "icesweep serve"),
        (["all", "lake.sales.nope"], 1, "lake.sales.nope"),
    ],
)
def test_bad_input_gets_one_line_and_queues_nothing(arguments, status, words, fleet):
    _, cli, _ = fleet
    before = cli.processes()
    assert words in error_line(cli("run", *arguments, status=status))
    assert cli.processes() == before


def test_a_table_that_fails_or_is_refused_does_not_stop_the_rest(lake, cli):
    own = {"odd": {"clean-orphan-file.min-existing-time-minutes": "soon"}, "paused": {}, "well": {}}
    orphans = {name: plant_orphan(small_table(lake, f"db.{name}", properties)) for name, properties in own.items()}
    lake.register(cli)
    cli("cluster", "pause", "--table", "lake.db.paused")
    result = cli.run(SWEEP, "lake.db", status=1)
    ends = {process["table"]: process["status"] for process in result["processes"]}
    assert ends == {"lake.db.odd": "FAILED", "lake.db.well": "SUCCESS"}
    [refusal] = result["refusals"]
    assert refusal["table"] == "lake.db.paused"
    assert [name for name, orphan in orphans.items() if not orphan.exists()] == ["well"]
    done = cli("run", SWEEP, "lake.db.[pw]*", status=1)
    assert "lake.db.paused" in done.stdout + done.stderr


def test_a_table_whose_name_looks_like_a_pattern_is_only_itself(lake, cli):
    orphans = {name: plant_orphan(small_table(lake, f"db.{name}")) for name in ["t[12]", "t1"]}
    lake.register(cli)
    cli("run", SWEEP, "lake.db.t[12]")
    assert [name for name, orphan in orphans.items() if not orphan.exists()] == ["t[12]"]


def test_all_runs_the_actions_that_each_table_has_settings_for(lake, cli):
    own = {
        "bare": {},
        "enabled": {"clean-orphan-file.enabled": "true"},
        "configured": {"history.expire.max-snapshot-age-ms": "1000"},
        "disabled": {"snapshot.keep.duration": "0", "table-expire.enabled": "false"},
        "by_policy": {},
    }
    for name, properties in own.items():
        small_table(lake, f"db.{name}", properties)
    lake.register(cli)
    set_policy(cli, "lake.db.by_policy", {"tag.auto-create.trigger.period": "hourly"})
    ran = [(process["table"], process["processType"].lower()) for process in cli.run("all", "lake.db")["processes"]]
    assert sorted(ran) == [
        ("lake.db.by_policy", "auto-create-tags"),
        ("lake.db.configured", EXPIRE),
        ("lake.db.enabled", SWEEP),
    ]
    assert actions(cli.run("ALL", "lake.db.bare", settings={"snapshot.keep.duration": "9d"})) == [EXPIRE]
    done = cli("run", "all", "lake.db.bare")
    assert "no table has settings for any action" in done.stderr


def test_all_refuses_a_table_whose_switch_cannot_be_read(lake, cli):
    small_table(lake, "db.t", {"table-expire.enabled": "perhaps"})
    lake.register(cli)
    [refusal] = cli.run("all", "lake.db", status=1)["refusals"]
    assert "table-expire.enabled" in refusal["reason"]


def test_all_goes_by_the_properties_that_a_table_has_now(lake, cli):
    table = lake.create(properties={"snapshot.keep.duration": "0"})
    lake.register(cli)
    table.transaction().set_properties({"table-expire.enabled": "false"}).commit_transaction()
    with untouched(lake.warehouse):
        done = cli("run", "all", "lake.db.t")
    assert "no table has settings for any action" in done.stderr and cli.processes() == []


def test_all_works_on_a_table_that_has_no_catalog(lake, cli):
    folder = lake.create_in_folder(properties={"snapshot.keep.duration": "0"})
    [process] = cli.run("all", folder)["processes"]
    assert process["summary"]["snapshots-expired"] == "2"


def test_all_runs_the_five_actions_in_order(lake, cli):
    table = small_table(lake, "db.t")
    long_ago, far_future = 2**40, 2**43
    table.append(rows([long_ago]))
    table.append(rows([far_future]))
    orphan = plant_orphan(table)
    lake.register(cli)
    settings = {
        "clean-orphan-file.enabled": "true",
        "snapshot.keep.duration": "0",
        "clean-dangling-delete-files.enabled": "true",
        "data-expire.field": "id",
        "data-expire.level": "file",
        "data-expire.retention-time": "1d",
        "tag.auto-create.enabled": "true",
    }
    set_policy(cli, "lake", settings)
    result = cli.run("all", "lake.db.t")
    order = ["auto-create-tags", "expire-data", "clean-dangling-delete-files", EXPIRE, SWEEP]
    starts = [start_of(cli.process(process["processId"])) for process in result["processes"]]
    assert actions(result) == order and starts == sorted(starts)
    assert list(read_snapshots(table.refresh()).values())[-1] == [far_future] and not orphan.exists()


def test_a_large_batch_is_paged_and_a_repeated_one_queues_nothing_new(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "serve.log") as node:
        api, cli = Api(node), node.cli
        add_folder_catalog(cli, tmp_path / "big", 60)
        request = {"tables": "big.db.t1*", "action": SWEEP, "requestId": "once"}

        def submit(size):
            pages = list(api.pages("BatchSubmitProcesses", "processes", pageSize=size, **request))
            assert max(map(len, pages)) <= size
            return [process["processId"] for page in pages for process in page]

        ids = submit(4)
        assert len(set(ids)) == 11 and submit(100) == ids

        first, again = (cli.run(SWEEP, "big.db", "--request-id", "twice")["processes"] for _ in range(2))
        assert len({process["table"] for process in first}) == 60 and again == first
        assert len(cli.processes()) == 71

        for fields, code in [
            ({"tables": ""}, "InvalidArgument"),
            ({"action": "vacuum"}, "InvalidArgument"),
            ({"settings": {"colour": "blue"}}, "InvalidArgument"),
            ({"pageToken": "junk"}, "InvalidArgument"),
            ({"tables": "pond.*"}, "NotFound"),
        ]:
            assert f"Code: {code}\n" in api.send("BatchSubmitProcesses", request | fields).stderr, fields
        assert len(cli.processes()) == 71
