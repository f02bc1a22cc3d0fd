//! Sending our operators to workers, inside the plans that datafusion-distributed encodes.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ChildrenPropertiesMode, ExecutionPlanProperties, ReplaceChildrenOptions};
use datafusion_distributed::{DistributedCodec, MaybeEncoded};
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

use crate::error::ForDataFusion;
use crate::operator::{Batches, Operator, OperatorExec, Plan, Run};

/// Protobuf decodes 100 levels of messages, and each plan node is two.
const LEVELS_PER_MESSAGE: usize = 30;

#[derive(Debug)]
pub struct Codec;

#[derive(Serialize, Deserialize)]
struct Node {
    operator: Operator,
    #[serde(with = "crate::expression::schema")]
    schema: Schema,
    partitions: usize,
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let ours = plan.downcast_ref::<OperatorExec>();
        let ours = ours.ok_or_else(|| Error::internal(format_args!("cannot send {}", plan.name()))).for_datafusion()?;
        let node = Node {
            operator: ours.operator.clone(),
            schema: Schema::clone(&plan.schema()),
            partitions: ours.partitions(),
        };
        rmp_serde::encode::write(out, &node).map_err(Error::internal).for_datafusion()
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Plan> {
        let node: Node = rmp_serde::from_slice(bytes).map_err(Error::internal).for_datafusion()?;
        if let Operator::Packed(packed) = &node.operator {
            let codec = DistributedCodec::new_combined_with_user(context.session_config());
            return physical_plan_from_bytes_with_extension_codec(&packed.0, context, &codec);
        }
        Ok(OperatorExec::plan(node.operator, inputs.to_vec(), Arc::new(node.schema), node.partitions))
    }
}

/// A subtree encoded as a message of its own. Decoding puts the subtree back in its place.
#[derive(Debug, Serialize, Deserialize)]
pub struct Packed(#[serde(with = "serde_bytes")] Vec<u8>);

impl Packed {
    pub(crate) fn execute(self: Arc<Self>, _: Run) -> Result<Batches> {
        Err(Error::internal("a packed plan was run without being decoded"))
    }
}

/// Prepares a stage of any depth for sending.
pub fn pack_deep_subtrees(plan: Plan, context: &Arc<TaskContext>) -> DataFusionResult<Plan> {
    pack_below(plan, LEVELS_PER_MESSAGE, context)
}

fn pack_below(plan: Plan, levels: usize, context: &Arc<TaskContext>) -> DataFusionResult<Plan> {
    // DataFusion's operators depend on their inputs' ordering, which a packed node would hide.
    if levels == 0 && plan.is::<OperatorExec>() {
        let (schema, partitions) = (plan.schema(), plan.output_partitioning().partition_count());
        let packed = Packed(MaybeEncoded::Decoded(pack_deep_subtrees(plan, context)?).encode(context)?);
        return Ok(OperatorExec::plan(packed, Vec::new(), schema, partitions));
    }
    let children =
        plan.children().into_iter().map(|child| pack_below(Arc::clone(child), levels.saturating_sub(1), context));
    let children: Vec<Plan> = children.collect::<DataFusionResult<_>>()?;
    if children.iter().zip(plan.children()).all(|(new, old)| Arc::ptr_eq(new, old)) {
        return Ok(plan);
    }
    plan.replace_children(children, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))
}
