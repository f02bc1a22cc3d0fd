//! `staddle demo`: runs `demo.sql` and prints each part with its results and its time.

use std::sync::Arc;
use std::time::Instant;

use staddle_catalog::Result;
use staddle_coordinator::Coordinator;
use staddle_coordinator::session::Session;

/// Parts are separated by a blank line, and each opens with a comment that is its title.
const SCRIPT: &str = include_str!("demo.sql");

pub async fn run(coordinator: Arc<Coordinator>) -> Result<()> {
    let mut session = Session::of_first_user(coordinator)?;
    // A schema of that name is left alone: it may have become the user's own.
    let is_loaded = session.run_script("SELECT 1 FROM demo.sales LIMIT 0").await.is_ok();
    for part in SCRIPT.split("\n\n").skip(is_loaded.into()) {
        let (title, sql) = part.split_once('\n').unwrap_or_default();
        println!("{title}");
        let started = Instant::now();
        let table = session.run_script(sql).await?;
        let elapsed = started.elapsed();
        if !table.is_empty() {
            println!("{}\n", sql.trim());
        }
        table.iter().for_each(|row| println!("{}", row.iter().map(|value| format!("{value:>14}")).collect::<String>()));
        println!("({:.1} ms)\n", elapsed.as_secs_f64() * 1000.0);
    }
    Ok(())
}
