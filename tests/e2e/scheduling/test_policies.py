"""Settings at catalog, namespace and table level, through the command line and the API."""

import pytest

from harness.api import Api
from harness.effects import error_line, plant_orphan, untouched
from harness.fleet import effective, policies, schedules, set_policy, small_table
from harness.product import coordinator, serve, worker
from harness.tables import Lake, read_snapshots

SWEEP, EXPIRE = "clean-orphan-files", "expire-snapshots"
AGE, KEEP = "clean-orphan-file.min-existing-time-minutes", "snapshot.keep.duration"


def age_in_force(cli, table, **run):
    """What the worker went by."""
    return cli.run(SWEEP, table, "--dry-run", **run)["summary"]["orphan-age"]


def test_a_policy_is_set_merged_and_unset_without_touching_the_table(lake, cli):
    table = lake.create()
    lake.register(cli)
    with untouched(lake.warehouse.parent):
        set_policy(cli, "lake.db.t", {KEEP: "9d", "trash.retention": "1d"})
        set_policy(cli, "lake.db.t", {" Snapshot.Keep.Duration ": " 0 ", "snapshot.keep.min-count": 2})
        set_policy(cli, "lake", {AGE: "9d"})
        own = {KEEP: "0", "snapshot.keep.min-count": "2"}
        assert policies(cli) == {"lake": {AGE: "9d"}, "lake.db.t": own | {"trash.retention": "1d"}}
        for _ in range(2):
            cli("policy", "unset", "lake.db.t", "TRASH.retention")
            cli("policy", "unset", "lake", "--all")
        assert policies(cli) == {"lake.db.t": own}
    cli.run(EXPIRE, "lake.db.t")
    assert list(read_snapshots(table.refresh()).values()) == [[], list(range(10, 20))]
    assert table.properties == {}


def test_the_nearest_level_decides_and_show_names_it(lake, cli):
    name = "lake.sales.eu.orders"
    lake.catalog.create_namespace("sales")
    table = small_table(lake, "sales.eu.orders", {AGE: "15d"})
    lake.register(cli, "-p", f"table.{AGE}=10d")
    levels = {name: "14d", "lake.sales.eu.*": "13d", "lake.sales.*": "12d", "lake": "11d"}
    for target, age in levels.items():
        set_policy(cli, target, {AGE: age})

    def check(age, source):
        assert (effective(cli, name)[AGE], age_in_force(cli, name)) == ((age, source), age)

    assert age_in_force(cli, name, settings={AGE: "16d"}) == "16d"
    check("15d", "table property")
    table.transaction().remove_properties(AGE).commit_transaction()
    cli("catalog", "sync")
    for target, age in levels.items():
        check(age, f"policy {target}")
        assert effective(cli, target)[AGE] == (age, f"policy {target}")
        cli("policy", "unset", target, AGE)
    check("10d", "catalog property")
    assert effective(cli, name)["trash.retention"] == ("0", "default")
    [line] = [line for line in cli("policy", "show", name).stdout.splitlines() if AGE in line]
    assert line.split() == [AGE, "10d", "catalog", "property"]


def test_a_policy_reaches_only_its_own_tables_on_every_database(database, lake, tmp_path):
    # `_` and `%` are wildcards in SQL, and MySQL compares text without regard to case or accents.
    reached = ["s_1.t", "s_1.sub.t", "db.café"]
    others = ["sx1.t", "s_1x.t", "db.s_1", "db.cafe", "db.café2"]
    for name in reached + others:
        small_table(lake, name)
    with coordinator(database.url, tmp_path / "coordinator.log") as node, worker(node.url, tmp_path / "worker.log"):
        cli = node.cli
        lake.register(cli)
        for target in ["lake.s_1.*", "lake.db.café"]:
            set_policy(cli, target, {"table-expire.enabled": "true", AGE: "9d"})
        found = cli.json("table", "list")["tables"]
        assert {table["name"] for table in found if table["schedules"]} == {f"lake.{name}" for name in reached}
        ages = [age_in_force(cli, f"lake.{name}") for name in reached + others]
        assert ages == ["9d"] * len(reached) + ["3d"] * len(others)
        cli("policy", "unset", "lake.s_1.*", "--all")
        assert schedules(cli, "lake.s_1.t") == {}


def test_every_spelling_of_a_target_is_one_policy(lake, cli):
    small_table(lake, "sales.orders")
    lake.register(cli)
    spellings = ["lake", " LAKE ", "lake.*", "lake.sales.*", "lake.sales", "Lake.Sales.*", "LAKE.Sales.Orders"]
    for days, target in enumerate(spellings, 10):
        set_policy(cli, target, {AGE: f"{days}d"})
    assert policies(cli) == {"lake": {AGE: "12d"}, "lake.sales.*": {AGE: "15d"}, "lake.sales.orders": {AGE: "16d"}}


def test_a_namespace_policy_covers_tables_that_come_later(lake, cli):
    lake.register(cli)
    set_policy(cli, "lake.later.*", {"table-expire.enabled": "true", AGE: "9d"})
    small_table(lake, "later.t")
    assert age_in_force(cli, "lake.later.t") == "9d"
    assert list(schedules(cli, "lake.later.t")) == [EXPIRE]


def test_a_policy_can_set_a_guard_and_a_table_property_cannot(lake, cli):
    floor = "safety.min-orphan-age"
    orphan = plant_orphan(lake.create(properties={AGE: "1", floor: "0"}), days=0.5)
    lake.register(cli)
    assert effective(cli, "lake.db.t")[floor] == ("24h", "default")
    cli.run(SWEEP, "lake.db.t")
    assert orphan.exists()
    set_policy(cli, "lake.db.*", {floor: "1h"})
    assert effective(cli, "lake.db.t")[floor] == ("1h", "policy lake.db.*")
    cli.run(SWEEP, "lake.db.t")
    assert not orphan.exists()


def test_no_higher_level_turns_gc_back_on(lake, cli):
    plant_orphan(lake.create(properties={"gc.enabled": "true", "clean-orphan-file.enabled": "true"}))
    lake.register(cli)
    set_policy(cli, "lake", {"gc.enabled": "false"})
    set_policy(cli, "lake.db.t", {"gc.enabled": "true"})
    with untouched(lake.warehouse):
        assert "gc.enabled" in cli.run(SWEEP, "lake.db.t", settings={"gc.enabled": "true"})["summary"]["skipped"]
    assert schedules(cli, "lake.db.t") == {}
    assert effective(cli, "lake.db.t")["gc.enabled"] == ("false", "policy lake")


def test_the_nearer_policy_decides_between_amoros_name_and_icebergs(lake, cli):
    lake.create()
    lake.register(cli)
    set_policy(cli, "lake", {KEEP: "9d"})
    set_policy(cli, "lake.db.*", {"history.expire.max-snapshot-age-ms": "0"})
    assert cli.run(EXPIRE, "lake.db.t", "--dry-run")["summary"]["snapshots-planned"] == "2"
    set_policy(cli, "lake.db.t", {KEEP: "9d"})
    assert cli.run(EXPIRE, "lake.db.t")["summary"]["snapshots-expired"] == "0"


def test_one_command_turns_on_amoros_defaults(lake, cli):
    small_table(lake, "db.t")
    small_table(lake, "db.out", {"table-expire.enabled": "false", "clean-orphan-file.enabled": "true"})
    lake.register(cli)
    cli("policy", "set", "lake", "--amoro-defaults")

    def intervals(table):
        return {action: schedule["interval"] for action, schedule in schedules(cli, table).items()}

    assert intervals("lake.db.t") == {EXPIRE: "3600s", "clean-dangling-delete-files": "86400s"}
    assert intervals("lake.db.out") == {SWEEP: "86400s", "clean-dangling-delete-files": "86400s"}
    assert effective(cli, "lake.db.t")[KEEP] in [("720min", "policy lake"), ("12h", "policy lake")]
    assert age_in_force(cli, "lake.db.t") == "2d"
    cli("policy", "set", "lake", "--amoro-defaults", f"{AGE}=9d")
    cli("policy", "set", "lake.db.*", "--amoro-defaults")
    assert age_in_force(cli, "lake.db.t") == "9d"


def test_policies_outlast_their_catalog_and_follow_a_renamed_table(lake, cli):
    small_table(lake, "db.old")
    lake.register(cli)
    set_policy(cli, "lake.db.old", {AGE: "9d"})
    set_policy(cli, "lake.db.*", {"table-expire.enabled": "true"})
    before = policies(cli)
    cli("catalog", "remove", "lake")
    assert policies(cli) == before
    lake.register(cli)
    assert list(schedules(cli, "lake.db.old")) == [EXPIRE]

    lake.catalog.create_namespace("archive")
    lake.catalog.rename_table("db.old", "archive.new")
    cli("catalog", "sync")
    assert policies(cli) == {"lake.db.*": before["lake.db.*"], "lake.archive.new": {AGE: "9d"}}
    assert (age_in_force(cli, "lake.archive.new"), schedules(cli, "lake.archive.new")) == ("9d", {})


def test_a_policy_holds_for_a_catalogs_table_that_is_named_by_its_path(lake, cli):
    folder = lake.create_in_folder()
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
    set_policy(cli, "wh.db.*", {AGE: "9d"})
    assert age_in_force(cli, folder) == "9d"
    assert effective(cli, str(folder))[AGE] == ("9d", "policy wh.db.*")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A server with the table `lake.db.t`, and no lasting policy."""
    folder = tmp_path_factory.mktemp("policies")
    lake = Lake(folder)
    small_table(lake, "db.t")
    with serve(folder / "data-dir", folder / "serve.log") as node:
        lake.register(node.cli)
        yield node


@pytest.fixture
def shared(node):
    yield node.cli
    for target in policies(node.cli):
        node.cli("policy", "unset", target, "--all")


@pytest.mark.parametrize(
    ("spelling", "seconds"),
    [("30m", 1800), ("720min", 43_200), ("1h30m", 5400), ("7 days", 604_800), ("1 Day", 86_400), ("90000 ms", 90)],
)
def test_durations_take_amoros_spellings_and_the_usual_ones(spelling, seconds, shared):
    set_policy(shared, "lake", {"table-expire.enabled": "true", "expire-snapshots.interval": spelling})
    assert schedules(shared, "lake.db.t")[EXPIRE]["interval"] == f"{seconds}s"


def test_a_bare_number_has_the_unit_that_amoro_gives_the_setting(lake, cli):
    lake.create()
    lake.register(cli)
    set_policy(cli, "lake", {AGE: 5760, KEEP: 20})
    assert age_in_force(cli, "lake.db.t") == "4d"
    assert cli.run(EXPIRE, "lake.db.t", "--dry-run")["summary"]["snapshots-planned"] == "0"
    set_policy(cli, "lake.db.t", {"history.expire.max-snapshot-age-ms": 20})
    assert cli.run(EXPIRE, "lake.db.t", "--dry-run")["summary"]["snapshots-planned"] == "2"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["set", "lake", "snapshot.keep.durtion=1d"], 2, f"did you mean {KEEP}?"),
        (["set", "lake", "clean-orphan-files.enabled=true"], 2, "did you mean clean-orphan-file.enabled?"),
        (["set", "lake", f"{KEEP}=1d", "expire-data.corn=0 3 * * *"], 2, "did you mean expire-data.cron?"),
        (["unset", "lake", "trash.retension"], 2, "did you mean trash.retention?"),
        (["set", "lake", "colour=blue"], 2, "unknown setting"),
        (["set", "lake", KEEP], 2, "KEY=VALUE"),
        (["set", "lake", f"{KEEP}="], 2, KEEP),
        (["set", "lake", f"{KEEP}=1d", f"{KEEP.upper()}=2d"], 2, "two different values"),
        (["set", "lake", f"{KEEP}=1.5h"], 2, "expected a duration"),
        (["set", "lake", "expire-snapshots.interval=60"], 2, "needs a unit"),
        (["set", "lake", "expire-snapshots.interval=0"], 2, "expire-snapshots.interval"),
        (["set", "lake", "expire-snapshots.cron=0 3 * *"], 2, "expire-snapshots.cron"),
        (["set", "lake", "expire-snapshots.cron=0 25 * * *"], 2, "expire-snapshots.cron"),
        (["set", "lake", "expire-snapshots.cron=0 0 30 2 *"], 2, "expire-snapshots.cron"),
        (["set", "lake", "expire-snapshots.window=22:00"], 2, "expire-snapshots.window"),
        (["set", "lake", "expire-snapshots.window=22:00-25:00"], 2, "expire-snapshots.window"),
        (["set", "lake", "expire-snapshots.window=Caturday 01:00-02:00"], 2, "expire-snapshots.window"),
        (["set", "lake", "schedule.time-zone=Mars/Olympus"], 2, "schedule.time-zone"),
        (["set", "lake", "dispatch.max-concurrent-jobs=0"], 2, "at least 1"),
        (["set", "lake.db.t", "dispatch.max-concurrent-jobs=1"], 2, "catalog"),
        (["set", "", f"{KEEP}=1d"], 2, "catalog"),
        (["set", "lake.db.t*", f"{KEEP}=1d"], 2, "lake.db.t*"),
        (["set", "pond", f"{KEEP}=1d"], 1, 'no catalog "pond"'),
        (["set", "lake.db.nope", f"{KEEP}=1d"], 1, "lake.db.nope"),
        (["show", "lake.db.nope"], 1, "lake.db.nope"),
    ],
)
def test_bad_input_gets_one_line_and_sets_nothing(arguments, status, words, shared):
    assert words in error_line(shared("policy", *arguments, status=status))
    assert policies(shared) == {}


@pytest.mark.parametrize("verb", ["set", "unset"])
def test_a_target_alone_is_bad_usage(verb, shared):
    set_policy(shared, "lake", {KEEP: "9d"})
    assert shared("policy", verb, "lake", status=2).stderr.startswith("error: ")
    assert policies(shared) == {"lake": {KEEP: "9d"}}


def test_the_api_sets_lists_explains_and_unsets(node, shared):
    api, targets = Api(node), ["lake", "lake.db.*", "lake.db.t"]
    for target in targets:
        policy = api("SetPolicy", target=target, settings={KEEP: "9d", AGE: "9d"})
        assert (policy["target"], policy["settings"]) == (target, {KEEP: "9d", AGE: "9d"})
    pages = api.pages("ListPolicies", "policies", pageSize=2)
    assert [[policy["target"] for policy in page] for page in pages] == [targets[:2], targets[2:]]
    assert api("UnsetPolicy", target="lake.db.t", names=[AGE])["settings"] == {KEEP: "9d"}
    sources = {each["name"]: each["source"] for each in api("GetEffectiveSettings", target="lake.db.t")["settings"]}
    assert (sources[KEEP], sources[AGE], sources["gc.enabled"]) == ("policy lake.db.t", "policy lake.db.*", "default")

    before = policies(shared)
    for method, request, code in [
        ("SetPolicy", {}, "InvalidArgument"),
        ("SetPolicy", {"target": "lake", "settings": {KEEP: "1d", "colour": "blue"}}, "InvalidArgument"),
        ("SetPolicy", {"target": f"lake.{'é' * 100_000}.*", "settings": {KEEP: "1d"}}, "InvalidArgument"),
        ("SetPolicy", {"target": "pond", "settings": {KEEP: "1d"}}, "NotFound"),
        ("UnsetPolicy", {"target": "lake"}, "InvalidArgument"),
        ("ListPolicies", {"pageSize": -1}, "InvalidArgument"),
        ("GetEffectiveSettings", {"target": "lake.db.nope"}, "NotFound"),
    ]:
        assert f"Code: {code}\n" in api.send(method, request).stderr, method
    assert policies(shared) == before


@pytest.mark.parametrize("alias", ["wh..db.t", "wh.db..t", "wh...db.t"])
def test_an_extra_dot_is_no_way_round_a_policy(alias, lake, cli):
    lake.create_in_folder()
    cli("catalog", "add", "wh", "--type", "filesystem", "--warehouse", lake.warehouse)
    assert "no table" in error_line(cli("table", "show", alias, status=1))
    assert [table["name"] for table in cli.json("table", "list")["tables"]] == ["wh.db.t"]
