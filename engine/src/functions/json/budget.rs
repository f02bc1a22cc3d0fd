//! A bound on the work of one search. Containment and paths can both pair every item with every other,
//! and a kernel cannot be cancelled.

use staddle_catalog::{Result, error};

use crate::values::json::Json;

const BASE_STEPS: usize = 1 << 22;
const STEPS_PER_BYTE: usize = 64;
const STRING_BYTES_PER_STEP: usize = 16;

pub(super) struct Budget {
    steps: usize,
}

impl Budget {
    pub(super) fn for_input(bytes: usize) -> Self {
        Self { steps: BASE_STEPS + bytes * STEPS_PER_BYTE }
    }

    pub(super) fn visit(&mut self, json: &Json<'_>) -> Result<()> {
        let cost = 1 + json.as_str().map_or(0, str::len) / STRING_BYTES_PER_STEP;
        self.steps = self.steps.checked_sub(cost).ok_or_else(|| {
            error!(ProgramLimitExceeded, "searching a jsonb value takes too many steps")
                .hint("Expand its arrays with jsonb_array_elements, and join the rows.")
        })?;
        Ok(())
    }
}
