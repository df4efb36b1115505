//! The schema. A released migration is never edited: add another.

use sea_orm::{ConnectionTrait, DbBackend, DbErr};
use sea_orm_migration::{MigrationName, MigrationTrait, MigratorTrait, SchemaManager};

pub(super) struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(Initial)]
    }
}

struct Initial;

impl MigrationName for Initial {
    fn name(&self) -> &str {
        "m0001_initial"
    }
}

/// SQLite keeps times as text and compares them as text, so a row from plain SQL is brought into one format.
const SQLITE_TIME_TRIGGER: &str = "
    CREATE TRIGGER table_process_times AFTER INSERT ON table_process BEGIN
        UPDATE table_process SET
            create_time = coalesce(strftime('%Y-%m-%d %H:%M:%f', NEW.create_time, 'auto'), strftime('%Y-%m-%d %H:%M:%f')),
            finish_time = strftime('%Y-%m-%d %H:%M:%f', NEW.finish_time, 'auto')
        WHERE process_id = NEW.process_id
            AND (NEW.finish_time IS NOT NULL OR NEW.create_time IS NOT strftime('%Y-%m-%d %H:%M:%f', NEW.create_time));
    END";

#[async_trait::async_trait]
impl MigrationTrait for Initial {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        if manager.has_table("table_process").await? && !manager.has_column("table_process", "ready_at").await? {
            let advice = "this database has a table_process that icesweep did not make; give icesweep its own database";
            return Err(DbErr::Migration(advice.to_owned()));
        }
        run_script(manager, include_str!("m0001_initial.sql")).await?;
        if manager.get_database_backend() == DbBackend::Sqlite {
            manager.get_connection().execute_unprepared(SQLITE_TIME_TRIGGER).await?;
        }
        Ok(())
    }
}

/// Each word with its spelling in SQLite, PostgreSQL and MySQL.
const WORDS: [(&str, [&str; 3]); 7] = [
    (
        "{serial key}",
        ["integer PRIMARY KEY AUTOINCREMENT", "bigserial PRIMARY KEY", "bigint AUTO_INCREMENT PRIMARY KEY"],
    ),
    ("{timestamp}", ["text", "timestamptz(3)", "timestamp(3)"]),
    ("{now}", ["(strftime('%Y-%m-%d %H:%M:%f', 'now'))", "now()", "CURRENT_TIMESTAMP(3)"]),
    ("{text}", ["text", "text", "mediumtext"]),
    ("{bytes}", ["blob", "bytea", "longblob"]),
    ("{byte order}", ["", "COLLATE \"C\"", ""]),
    ("{options}", ["", "", "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"]),
];

/// MySQL cannot roll a schema change back, so every statement must be safe to repeat after a crash.
async fn run_script(manager: &SchemaManager<'_>, script: &str) -> Result<(), DbErr> {
    let dialect = match manager.get_database_backend() {
        DbBackend::Sqlite => 0,
        DbBackend::Postgres => 1,
        _ => 2,
    };
    let script = script.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n");
    let script = WORDS.iter().fold(script, |script, (word, spellings)| script.replace(word, spellings[dialect]));
    for statement in script.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        let words: Vec<&str> = statement.split_whitespace().take(5).collect();
        if let ["CREATE", "INDEX", index, "ON", table] = words[..]
            && manager.has_index(table, index).await?
        {
            continue;
        }
        manager.get_connection().execute_unprepared(statement).await?;
    }
    Ok(())
}
