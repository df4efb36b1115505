"""The dashboard, in Chromium against a real cluster."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness.browser import chromium, new_page
from harness.effects import plant_orphan
from harness.fleet import add_folder_catalog, set_policy, small_table
from harness.ha_cluster import Cluster
from harness.product import serve
from harness.tables import gate_on, read_snapshots
from harness.tokens import LINES, TOKENS
from harness.web import fetch

SWEEP = "clean-orphan-files"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture
def node(tmp_path):
    with serve(tmp_path / "data-dir", tmp_path / "log", "--http-host", "Ice.Example.com") as node:
        yield node


def visit(page, node, place=""):
    page.goto(f"http://{node.http_address}/#/{place}")


def section(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()


def confirm(page, opener, words, verb):
    press(page, opener)
    expect(page.get_by_role("dialog")).to_contain_text(words)
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_an_empty_cluster_says_what_to_do_next(page, node):
    for place, words in [
        ("", "icesweep catalog add"),
        ("processes", "Nothing has run yet"),
        ("tables", "No table is known"),
        ("cluster", "no catalog yet"),
        ("x", "no such page"),
        ("process?id=7", "there is no process 7"),
    ]:
        visit(page, node, place)
        expect(page.locator("main")).to_contain_text(words)
    visit(page, node, "cluster")
    expect(section(page, "Buckets").get_by_role("listitem")).to_have_count(16)
    node.kill()
    expect(page.get_by_role("alert").first).to_contain_text("does not answer")


def test_a_plan_is_made_reviewed_applied_and_undone(page, node, lake):
    table = lake.create()
    orphan, rows = plant_orphan(table, size=3_072), read_snapshots(table)
    lake.register(node.cli)
    set_policy(node.cli, "lake.db.*", {"trash.retention": "7d", "table-expire.enabled": "true"})
    visit(page, node, "table?name=lake.db.t")
    expect(section(page, "Effective settings").get_by_role("row", name="trash.retention")).to_contain_text(
        "policy lake.db.*"
    )
    expect(section(page, "Next runs")).to_contain_text("every 1h")
    press(page, "Break down storage")
    expect(section(page, "Storage").get_by_role("row", name="orphans")).to_contain_text("3.0 KiB")

    page.get_by_label("Action").select_option(SWEEP)
    confirm(page, "Run", "older than the orphan age", "Go back")
    confirm(page, "Dry run", "It deletes nothing", "Make a plan")
    expect(section(page, "Files")).to_contain_text(str(orphan))
    expect(page.get_by_role("button", name="Apply plan")).to_be_visible()
    plan = page.url
    visit(page, node)
    expect(section(page, "Most to reclaim").get_by_role("row", name="lake.db.t")).to_contain_text("3.0 KiB")
    assert orphan.exists()

    page.goto(plan)
    confirm(page, "Apply plan", "at most 1 file (3.0 KiB) from lake.db.t", "Apply")
    expect(section(page, "Files")).to_contain_text("trashed")
    assert not orphan.exists() and read_snapshots(table) == rows
    confirm(page, "Restore", "copies 1 file", "Restore the files")
    expect(section(page, "Summary")).to_contain_text("files-restored")
    assert orphan.exists()
    visit(page, node)
    expect(section(page, "Most to reclaim")).to_contain_text("Nothing is known")


def test_the_overview_shows_what_was_freed_what_fails_and_what_waits_for_review(page, database, lake, tmp_path):
    plant_orphan(small_table(lake, "db.tidy"), size=2_048)
    braked = small_table(lake, "db.braked", {"clean-orphan-file.enabled": "true", f"{SWEEP}.interval": "1s"})
    orphans = [plant_orphan(braked, f"{number}.parquet") for number in range(9)]
    with Cluster(database.url, tmp_path) as cluster:
        node = cluster.coordinator()
        cluster.worker(node)
        lake.register(node.cli, "-psafety.brake.min-files=5")
        node.cli.run(SWEEP, "lake.db.tidy")
        plant_orphan(lake.catalog.load_table("db.tidy"), "second", size=1_024)
        node.cli.run(SWEEP, "lake.db.tidy")
        visit(page, node, "?range=24h")
        expect(section(page, "Freed")).to_contain_text("3.0 KiB in 2 files")
        expect(section(page, "Freed").get_by_role("listitem").first).to_be_visible()
        expect(section(page, "Failing tables")).to_contain_text(re.compile(r"lake.db.braked.*failed \d"))
        section(page, "Plans waiting for review").get_by_role("link", name=SWEEP).click()
        confirm(page, "Apply plan", "at most 9 files", "Apply")
        expect(section(page, "Files")).to_contain_text("deleted")
        assert not any(orphan.exists() for orphan in orphans)
        visit(page, node, "tables?search=BRA")
        expect(page.get_by_role("row")).to_have_count(2)


def test_a_takeover_shows_live_and_a_job_can_be_paused_and_cancelled(page, postgres, lake, tmp_path):
    table = lake.create()
    with Cluster(postgres.new_database().url, tmp_path, "--lease-ttl=3s") as cluster, gate_on(table) as gate:
        owner, node = cluster.pair()
        dead = cluster.worker(node)
        lake.register(node.cli)
        process = node.cli.run(SWEEP, "lake.db.t", "--no-wait")
        gate.wait_for_reader()
        visit(page, node, "cluster")
        expect(section(page, "Buckets").get_by_label(owner.node_id)).to_have_count(8)
        section(page, "Workers").get_by_role("link", name=f"{SWEEP} on lake.db.t").click()
        expect(page.get_by_role("status")).to_contain_text("reading manifest lists")
        expect(section(page, "Details")).to_contain_text(process["traceId"])

        owner.kill()
        dead.kill()
        heir = cluster.worker(node)
        attempts = section(page, "Attempts").get_by_role("listitem")
        expect(attempts.nth(0)).to_contain_text(f"{dead.node_id} lease lost")
        expect(attempts.nth(1)).to_contain_text(f"{heir.node_id} running took over")
        confirm(page, "Cancel", "stay deleted", "Cancel the process")
        node.cli.wait_for_status(process["processId"], "CANCELED")

        visit(page, node, "cluster")
        expect(section(page, "Buckets").get_by_label(node.node_id)).to_have_count(16)
        confirm(page, "Pause", "the whole cluster", "Pause deleting")
        node.cli("run", SWEEP, "lake.db.t", status=1)
        confirm(page, "Resume", "will delete again", "Resume deleting")
        assert node.cli.json("cluster", "status")["pauses"] == []


def test_filters_and_pages_live_in_the_url_and_work_by_keyboard(page, node, tmp_path):
    add_folder_catalog(node.cli, tmp_path / "big", 55)
    node.cli.run(SWEEP, "big.db")
    node.cli.run("expire-data", "big.db.t7", status=1)
    rows = page.locator("tbody tr")
    visit(page, node, "processes")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Next page").press("Enter")
    expect(rows).to_have_count(6)
    page.get_by_label("Status").select_option("FAILED")
    expect(rows).to_have_count(1)
    assert page.url.endswith("#/processes?status=FAILED")
    page.reload()
    expect(rows).to_contain_text(["data-expire.field"])

    visit(page, node, "tables")
    expect(rows).to_have_count(50)
    page.keyboard.press("Tab")
    page.keyboard.type("T54\n")
    expect(rows).to_have_count(1)
    for key in ["Tab", "Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("big.db.t54")
    for key in ["Tab", "Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(243, 246, 249)"), ("dark", "rgb(14, 20, 27)")])
def test_names_and_errors_stay_text_and_fit_a_phone(scheme, background, browser, node, lake):
    name = f"lake.db.{MARKUP}{'w' * 90}"
    small_table(lake, name.removeprefix("lake."), {"data-expire.enabled": MARKUP, "data-expire.field": MARKUP})
    lake.register(node.cli)
    failed = node.cli.run("expire-data", name, status=1)
    node.cli("cluster", "pause", "--reason", MARKUP)
    with new_page(browser, color_scheme=scheme, viewport={"width": 360, "height": 700}) as page:
        for place in ["", "processes", f"process?id={failed['processId']}", "tables", f"table?name={name}", "cluster"]:
            page.goto("about:blank")
            visit(page, node, place)
            expect(page.locator("main")).to_contain_text(MARKUP)
            expect(page.locator("main")).not_to_contain_text("Loading")
            expect(page.locator("main img")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, place
        expect(page.locator("html")).to_have_css("background-color", background)


def test_the_dashboard_has_the_apis_roles(page, lake, cli, tmp_path):
    table = lake.create(properties={"trash.retention": "7d"})
    orphan = plant_orphan(table)

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    with serve(tmp_path / "data-dir", tmp_path / "log", "--tokens", LINES) as node:
        lake.register(cli)
        visit(page, node, "table?name=lake.db.t")
        sign_in("wröng")
        expect(page.get_by_role("alert")).to_contain_text("does not know that token")
        sign_in(TOKENS["viewer"])
        expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKENS['viewer']}"}
        request = json.dumps({"table": "lake.db.t", "action": SWEEP})
        assert fetch(f"http://{node.http_address}/api/SubmitProcess", request, headers).status == 403

        press(page, "Sign out")
        sign_in(f" {TOKENS['operator']} ")
        page.get_by_label("Action").select_option(SWEEP)
        table.transaction().remove_properties("trash.retention").commit_transaction()
        confirm(page, "Run", "cannot be restored", "Run now")
        expect(section(page, "Details")).to_contain_text("the-operator")
        expect(section(page, "Files")).to_contain_text("deleted")
        assert not orphan.exists() and page.context.cookies() == []


def test_another_site_can_neither_call_nor_frame_it(node):
    url, json_body = f"http://{node.http_address}", {"Content-Type": "application/json"}
    for foreign in [
        {"Content-Type": "text/plain"},
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "evil.example", "Origin": "http://evil.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.evil.example"},
    ]:
        assert fetch(f"{url}/api/PauseCluster", "{}", json_body | foreign).status == 403, foreign
    assert fetch(f"{url}/api/PauseCluster").status == 405
    assert node.cli.json("cluster", "status")["pauses"] == []

    statuses = [
        fetch(url, headers={"Host": host}).status for host in ["evil.example", "ice.example.com:443", "[::1]:1"]
    ]
    assert statuses == [403, 200, 200]
    policy = fetch(url).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
