//! Every method that is served, who may call it, and which limits it falls under. One that is not here is refused.

use std::time::Duration;

use icesweep_settings::duration::{HOUR, MINUTE};

use self::Class::{Long, Probe, Quick, Urgent, Work};
use super::caller::Rank::{self, Admin, Operator, Viewer, Worker};

#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    AnyRole,
    Role(Rank),
}

/// Each has limits of its own, so that a flood of one leaves room for the others.
#[derive(Clone, Copy)]
pub(super) enum Class {
    Quick,
    /// It may wait for a worker to read a whole catalog or table.
    Long,
    /// It stops deleting.
    Urgent,
    Probe,
    Work,
}

impl Class {
    pub(super) const ALL: [Class; 5] = [Quick, Long, Urgent, Probe, Work];

    /// How many calls are served at once, and each one's deadline.
    pub(super) fn limits(self) -> (usize, Duration) {
        match self {
            Quick | Urgent | Probe => (128, 2 * MINUTE),
            Long => (64, 6 * HOUR),
            // Each idle worker holds two calls open.
            Work => (20_000, 5 * MINUTE),
        }
    }
}

pub(super) static METHODS: &[(&str, Needs, Class)] = &[
    ("/icesweep.v1.ProcessService/SubmitProcess", Needs::Role(Operator), Quick),
    ("/icesweep.v1.ProcessService/BatchSubmitProcesses", Needs::Role(Operator), Long),
    ("/icesweep.v1.ProcessService/GetProcess", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ProcessService/ListProcesses", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ProcessService/WatchProcess", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ProcessService/CancelProcess", Needs::Role(Operator), Urgent),
    ("/icesweep.v1.ProcessService/ListProcessFiles", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ProcessService/ApplyProcess", Needs::Role(Operator), Quick),
    ("/icesweep.v1.ProcessService/RestoreProcess", Needs::Role(Operator), Quick),
    ("/icesweep.v1.CatalogService/CreateCatalog", Needs::Role(Admin), Long),
    ("/icesweep.v1.CatalogService/ListCatalogs", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.CatalogService/SyncCatalog", Needs::Role(Operator), Long),
    ("/icesweep.v1.CatalogService/DeleteCatalog", Needs::Role(Admin), Long),
    ("/icesweep.v1.CatalogService/ListTables", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.CatalogService/GetTable", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.CatalogService/VerifyTable", Needs::Role(Viewer), Long),
    ("/icesweep.v1.CatalogService/ExplainTable", Needs::Role(Viewer), Long),
    ("/icesweep.v1.CatalogService/SetPolicy", Needs::Role(Operator), Long),
    ("/icesweep.v1.CatalogService/UnsetPolicy", Needs::Role(Operator), Long),
    ("/icesweep.v1.CatalogService/ListPolicies", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.CatalogService/GetEffectiveSettings", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ClusterService/GetClusterStatus", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ClusterService/GetOverview", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ClusterService/GetCaller", Needs::Role(Viewer), Quick),
    ("/icesweep.v1.ClusterService/PauseCluster", Needs::Role(Operator), Urgent),
    ("/icesweep.v1.ClusterService/ResumeCluster", Needs::Role(Operator), Quick),
    ("/icesweep.v1.WorkerService/Claim", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/Heartbeat", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/OpenTable", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/AwaitDiscovery", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/ReportDamage", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/ReadJournal", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/Journal", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/Settle", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/GiveTrash", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/SaveTasks", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/ReadTasks", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/SettleTasks", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/ReportTables", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/SightTables", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/ListUnseenTables", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/Complete", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/BatchComplete", Needs::Role(Worker), Work),
    ("/icesweep.v1.WorkerService/Leave", Needs::Role(Worker), Work),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Needs::AnyRole, Probe),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Needs::AnyRole, Probe),
    ("/grpc.health.v1.Health/Check", Needs::Nothing, Probe),
    ("/grpc.health.v1.Health/Watch", Needs::Nothing, Probe),
];
