"""Data expiry amid delete files: those that still apply stay, so that Spark sees no deleted row come back."""

import pytest

from harness.drops import EXPIRE_DATA, dropped_by
from harness.java_writer import A_YEAR_BY_FILE, COLUMNS, OLD_DAY, JavaWriter, key_of
from harness.tidy import assert_tidy, expire, sweep


@pytest.fixture
def expire_data(cli, spark, tmp_path):
    """Runs the action, and checks that just these files left the table in one commit, and what it then reads as."""

    def run(data_files, delete_files, rows):
        folder = tmp_path / "warehouse/db/t"
        process = cli.run(EXPIRE_DATA, folder)
        dropped, summary = dropped_by(EXPIRE_DATA, spark.head()), process["summary"]
        assert {entry.key for entry in dropped} == set(map(key_of, data_files + delete_files))
        for kind, files in {"data": data_files, "delete": delete_files}.items():
            size = sum(entry.size for entry in dropped if entry.key in map(key_of, files))
            assert summary[f"expired-{kind}-files-cleaned"] == str(len(files))
            assert summary[f"expired-{kind}-files-size-bytes"] == str(size)
        records = [(file["kind"], file["state"]) for file in cli.files(process["processId"])]
        expected = ["EXPIRED_DATA"] * len(data_files) + ["EXPIRED_DELETES"] * len(delete_files)
        assert sorted(records) == [(kind, "DROPPED") for kind in expected]

        writer = JavaWriter(spark)
        writer.commit(writer.data([99]))
        expire(cli, folder)
        sweep(cli, folder, folder)
        assert_tidy(spark.head())
        assert spark.read() == [*rows, 99]

    return run


def test_delete_files_that_also_cover_a_surviving_file_stay(spark, expire_data):
    spark.create(2, A_YEAR_BY_FILE, columns=COLUMNS)
    writer = JavaWriter(spark)
    young = writer.data([1, 2, 3])
    old = [writer.data([4, 5], day=OLD_DAY), writer.data([6, 7], day=OLD_DAY), writer.data([8, 9], "b", OLD_DAY)]
    writer.commit(young, *old)
    shared = [writer.position_deletes(young, old[0]), writer.equality_deletes([2, 5])]
    spent = [writer.position_deletes(old[0]), writer.position_deletes(*old[:2]), writer.equality_deletes([8], "b")]
    writer.commit(*shared, *spent)
    # Newer than the deletes, which is what misleads a rule by sequence number alone.
    old.append(writer.data([10], day=OLD_DAY))
    writer.commit(old[-1])
    assert spark.read() == [3, 7, 9, 10]

    expire_data(old, spent, [3])


def test_a_vector_goes_with_its_data_file_and_its_neighbour_stays(spark, expire_data):
    spark.create(3, A_YEAR_BY_FILE, columns=COLUMNS)
    writer = JavaWriter(spark)
    young, old = writer.data([1, 2]), [writer.data([3, 4], day=OLD_DAY), writer.data([5, 6], day=OLD_DAY)]
    writer.commit(young, *old)
    needed, *spent = writer.vectors(young, *old)
    writer.commit(needed, *spent)

    expire_data(old, spent, [2])


def test_a_partition_takes_its_own_deletes_along_but_not_a_global_one(spark, expire_data):
    spark.create(2, A_YEAR_BY_FILE | {"data-expire.level": "partition"}, columns=COLUMNS, by="day")
    writer = JavaWriter(spark)
    old = writer.data([3, 4, 5], day=OLD_DAY)
    writer.commit(writer.data([1, 2]), old)
    spent = [writer.position_deletes(old), writer.equality_deletes([4], day=OLD_DAY)]
    writer.commit(*spent)
    spark.alter("DROP PARTITION FIELD day")
    writer.commit(writer.equality_deletes([1, 5]))

    expire_data([old], spent, [2])
