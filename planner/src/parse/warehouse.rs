//! The options of `CREATE WAREHOUSE` and `ALTER WAREHOUSE ... SET`.

use sqlparser::tokenizer::Token;
use staddle_catalog::{Result, bail, error};

use super::{Reader, boolean_option};

pub const MAX_WORKERS: u16 = 1024;
const MAX_CLUSTERS: u16 = 100;
/// Each has twice the workers of the one before.
const SIZES: [&str; 10] =
    ["xsmall", "small", "medium", "large", "xlarge", "2xlarge", "3xlarge", "4xlarge", "5xlarge", "6xlarge"];

/// `None` leaves an option as it is.
#[derive(Debug, Default)]
pub struct WarehouseOptions {
    pub workers: Option<u16>,
    pub min_clusters: Option<u16>,
    pub max_clusters: Option<u16>,
    pub auto_suspend_seconds: Option<u32>,
    pub auto_resume: Option<bool>,
    pub concurrency: Option<u16>,
    pub starts_suspended: bool,
}

impl Reader<'_> {
    pub(super) fn warehouse_options(&mut self, is_new: bool) -> Result<WarehouseOptions> {
        let mut options = WarehouseOptions::default();
        while !self.at_end() {
            let name = self.identifier()?;
            self.symbol(Token::Eq);
            let value = self.value()?.to_ascii_lowercase();
            let invalid = || error!(InvalidParameterValue, "invalid value for {}: \"{value}\"", name.to_uppercase());
            let up_to = |most: u16| {
                let count = value.parse().ok().filter(|count| (1..=most).contains(count));
                count.map(Some).ok_or_else(|| invalid().detail(format!("It must be from 1 to {most}.")))
            };
            match name.as_str() {
                "workers" => options.workers = up_to(MAX_WORKERS)?,
                "warehouse_size" => {
                    let size = value.replace('-', "").replace("xxx", "3x").replace("xx", "2x");
                    options.workers = Some(1 << SIZES.iter().position(|known| *known == size).ok_or_else(invalid)?);
                }
                "min_cluster_count" => options.min_clusters = up_to(MAX_CLUSTERS)?,
                "max_cluster_count" => options.max_clusters = up_to(MAX_CLUSTERS)?,
                "max_concurrency_level" => options.concurrency = up_to(MAX_WORKERS)?,
                "auto_suspend" if value == "null" => options.auto_suspend_seconds = Some(0),
                "auto_suspend" => options.auto_suspend_seconds = Some(value.parse().map_err(|_| invalid())?),
                "auto_resume" => options.auto_resume = Some(boolean_option(&name, Some(&value))?),
                "initially_suspended" if is_new => options.starts_suspended = boolean_option(&name, Some(&value))?,
                _ => bail!(SyntaxError, "unrecognized warehouse option \"{name}\""),
            }
            self.symbol(Token::Comma);
        }
        Ok(options)
    }
}
