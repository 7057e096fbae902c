//! Views of Kubernetes objects that keep only what decisions rest on.
//!
//! Each deserializes straight from the API server's JSON, so no full object is ever held.

mod claim;
mod claim_marks;
mod field_owner;
mod limits;
mod location;
mod manager;
mod meta;
mod node;
mod packed_claim;
mod pending;
mod placement;
mod pod;
mod run_as;
mod saved_claim;
mod set;
mod snapshot;
mod template;
mod volume;

pub use claim::{Attributes, Claim, ModifyStatus, OwnerReference, Phase, Resize, ResizeStage, means_in_use};
pub use claim_marks::{AddedKeys, Idle, LostMark, Membership, Migrated, Restart, RevertedChanges};
pub use field_owner::FieldOwner;
pub use limits::{Bounds, LimitRange, Quota, StorageClass};
pub use location::Location;
pub use manager::Manager;
pub(crate) use meta::Wire;
pub use meta::{Meta, ObjectId, Subject, UnreadableMark, Version, WithMeta};
pub use node::{Node, Taint};
pub use packed_claim::PackedClaim;
pub use pending::{Pending, PodChange, Stamp};
pub use placement::{Placement, is_zone};
pub use pod::{Pod, claim_sources};
pub use run_as::{PodSecurity, RunAs};
pub use saved_claim::SavedClaim;
pub use set::{Retention, Set, UpdateStrategy, claim_of_lock, lock_of_claim, stem, template_in};
pub use snapshot::{
    SnapshotCause, SnapshotClass, SnapshotLimit, SnapshotRecord, SnapshotSource, VolumeSnapshot,
};
pub use template::Template;
pub use volume::{DeletedBy, Miss, Moved, PoolMark, ReclaimPolicy, Role, Shape, Volume, VolumeMark};
