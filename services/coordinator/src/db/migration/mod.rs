//! The schema. A released migration is never edited: add another.

use sea_orm::{ConnectionTrait, DbBackend, DbErr};
use sea_orm_migration::{MigrationName, MigrationTrait, MigratorTrait, SchemaManager};

pub(super) struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![
            Box::new(Initial),
            Box::new(Script("m0002_guards", include_str!("m0002_guards.sql"))),
            Box::new(Script("m0003_tasks", include_str!("m0003_tasks.sql"))),
        ]
    }
}

struct Initial;

impl MigrationName for Initial {
    fn name(&self) -> &str {
        "m0001_initial"
    }
}

/// SQLite keeps times as text and compares them as text, so a row from plain SQL is brought into one format.
fn sqlite_time_trigger(name: &str, event: &str) -> String {
    let tidy = |column: &str| format!("strftime('%Y-%m-%d %H:%M:%f', NEW.{column}, 'auto')");
    let (created, finished) = (tidy("create_time"), tidy("finish_time"));
    format!(
        "CREATE TRIGGER {name} AFTER {event} ON table_process
         WHEN NEW.create_time IS NOT {created} OR NEW.finish_time IS NOT {finished} BEGIN
             UPDATE table_process
             SET create_time = coalesce({created}, strftime('%Y-%m-%d %H:%M:%f')), finish_time = {finished}
             WHERE process_id = NEW.process_id;
         END"
    )
}

#[async_trait::async_trait]
impl MigrationTrait for Initial {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        if manager.has_table("table_process").await? && !manager.has_column("table_process", "ready_at").await? {
            let advice = "this database has a table_process that icesweep did not make; give icesweep its own database";
            return Err(DbErr::Migration(advice.to_owned()));
        }
        run_script(manager, include_str!("m0001_initial.sql")).await?;
        if manager.get_database_backend() == DbBackend::Sqlite {
            for (name, event) in
                [("tidy_new_times", "INSERT"), ("tidy_changed_times", "UPDATE OF create_time, finish_time")]
            {
                manager.get_connection().execute_unprepared(&sqlite_time_trigger(name, event)).await?;
            }
        }
        Ok(())
    }
}

/// A migration that is only SQL: its name, and its statements.
struct Script(&'static str, &'static str);

impl MigrationName for Script {
    fn name(&self) -> &str {
        self.0
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Script {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        run_script(manager, self.1).await
    }
}

/// Each word with its spelling in SQLite, PostgreSQL and MySQL.
const WORDS: [(&str, [&str; 3]); 9] = [
    (
        "{readable process}",
        [
            "typeof(process_id) = 'integer' AND typeof(table_id) = 'integer' AND typeof(retry_number) = 'integer'
                AND typeof(ready_at) = 'integer' AND scheduled IN (0, 1)
                AND 'blob' NOT IN (typeof(status), typeof(process_type), typeof(external_process_identifier),
                    typeof(fail_message), typeof(process_parameters), typeof(summary), typeof(request_id),
                    typeof(requester), typeof(traceparent))",
            "create_time BETWEEN '1970-01-01Z' AND '9999-12-31Z'
                AND (finish_time IS NULL OR finish_time BETWEEN '1970-01-01Z' AND '9999-12-31Z')",
            "YEAR(create_time) > 0 AND (finish_time IS NULL OR YEAR(finish_time) > 0)",
        ],
    ),
    (
        "{serial key}",
        ["integer PRIMARY KEY AUTOINCREMENT", "bigserial PRIMARY KEY", "bigint AUTO_INCREMENT PRIMARY KEY"],
    ),
    ("{timestamp}", ["text", "timestamptz(3)", "timestamp(3)"]),
    ("{now}", ["(strftime('%Y-%m-%d %H:%M:%f', 'now'))", "now()", "CURRENT_TIMESTAMP(3)"]),
    ("{text}", ["text", "text", "mediumtext"]),
    ("{bytes}", ["blob", "bytea", "longblob"]),
    ("{byte order}", ["", "COLLATE \"C\"", ""]),
    ("{distinct keys}", ["", "WITH (deduplicate_items = off)", ""]),
    ("{options}", ["", "", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"]),
];

/// MySQL cannot roll a schema change back, so every statement must be safe to repeat after a crash.
async fn run_script(manager: &SchemaManager<'_>, script: &str) -> Result<(), DbErr> {
    let dialect = match manager.get_database_backend() {
        DbBackend::Sqlite => 0,
        DbBackend::Postgres => 1,
        _ => 2,
    };
    let script = script.lines().filter(|line| !line.trim_start().starts_with("--")).collect::<Vec<_>>().join("\n");
    let script = WORDS.iter().fold(script, |script, (word, spellings)| script.replace(word, spellings[dialect]));
    for mut statement in script.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        let words: Vec<&str> = statement.split_whitespace().filter(|word| *word != "UNIQUE").take(5).collect();
        if let ["CREATE", "INDEX", index, "ON", table] = words[..] {
            if manager.has_index(table, index).await? {
                continue;
            }
            if manager.get_database_backend() != DbBackend::Postgres {
                statement = statement.split_once(" WHERE ").map_or(statement, |(whole_index, _)| whole_index);
            }
        }
        manager.get_connection().execute_unprepared(statement).await?;
    }
    Ok(())
}
