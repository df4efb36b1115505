// Graphile Worker on no-op jobs, with its default settings. Prints how many it ran, and in how many seconds.
const { run, runMigrations } = require("graphile-worker");
const { Client } = require("pg");

async function main(connectionString, jobs, queues, concurrency, limitSeconds) {
  await runMigrations({ connectionString });
  const client = new Client({ connectionString });
  await client.connect();
  await client.query(
    `SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
       SELECT ('noop', '{}', 'table' || n % nullif($2, 0), NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
       FROM generate_series(1, $1) n))`,
    [jobs, queues],
  );
  await client.query("VACUUM ANALYZE");

  let ran = 0, first, last, finish;
  const finished = new Promise((resolve) => (finish = resolve));
  function noop() {
    last = performance.now();
    first ??= last;
    if (++ran === jobs || last - first > limitSeconds * 1000) finish();
  }
  const runner = await run({ connectionString, concurrency, taskList: { noop } });
  await finished;
  await runner.stop();
  const left = Number((await client.query("SELECT count(*) FROM graphile_worker.jobs")).rows[0].count);
  await client.end();
  console.log("\n" + JSON.stringify({ ran, left, seconds: (last - first) / 1000 }));
}

main(process.argv[2], ...process.argv.slice(3).map(Number));
