// The API's messages in proto3 JSON, as far as the pages read them. 64-bit numbers are strings.

type Texts = Record<string, string>;
type Child = Node | string | number | false | null | undefined | Child[];
type Page = (query: URLSearchParams) => Child;

interface Attempt {
  number: number;
  workerId: string;
  startTime: string;
  endTime?: string;
  outcome: string;
  message: string;
}

interface Process {
  processId: string;
  tableId: string;
  table: string;
  processType: string;
  status: string;
  createTime: string;
  finishTime?: string;
  failMessage: string;
  processParameters: Texts;
  summary: Texts;
  attempts: Attempt[];
  progress?: { stage: string; done: string; total: string };
  scheduled: boolean;
  dryRun: boolean;
  requester: string;
  traceId: string;
}

interface Schedule {
  action: string;
  interval?: string;
  nextRunTime: string;
  cron: string;
  window: string;
  timeZone: string;
  consecutiveFailures: number;
  resting: boolean;
}

interface Table {
  name: string;
  uuid: string;
  location: string;
  formatVersion: number;
  snapshotCount: string;
  schedules: Schedule[];
  problem: string;
  damage: string;
}

interface Prospect {
  table: string;
  action: string;
  processId: string;
  sizeBytes: string;
  createTime: string;
}

interface Freed {
  startTime: string;
  fileCount: string;
  sizeBytes: string;
}

interface Pause {
  catalog: string;
  table: string;
  reason: string;
  createTime: string;
}

interface ClusterStatus {
  nodes: { nodeId: string; address: string; startTime: string; bucketCount: number }[];
  buckets: { number: number; nodeId: string; epoch: string }[];
  workers: { workerId: string; concurrency: number; startTime: string; processIds: string[] }[];
  pauses: Pause[];
}

/** What each method answers. */
interface Answers {
  SubmitProcess: Process;
  GetProcess: Process;
  CancelProcess: Process;
  ApplyProcess: Process;
  RestoreProcess: Process;
  ListProcesses: { processes: Process[]; nextPageToken: string };
  ListProcessFiles: {
    files: { path: string; sizeBytes: string; state: string; reason: string; note: string }[];
    nextPageToken: string;
  };
  ListCatalogs: {
    catalogs: { name: string; type: string; tableCount: string; syncTime?: string; syncError: string }[];
  };
  ListTables: { tables: Table[]; nextPageToken: string };
  GetTable: Table;
  ExplainTable: {
    shares: { holder: string; name: string; fileCount: string; sizeBytes: string; reclaimable: boolean }[];
    totalBytes: string;
    reclaimableBytes: string;
    note: string;
  };
  GetEffectiveSettings: { settings: { name: string; value: string; source: string }[] };
  GetClusterStatus: ClusterStatus;
  PauseCluster: ClusterStatus;
  ResumeCluster: ClusterStatus;
  GetCaller: { name: string; role: string };
  GetOverview: {
    queue: { pendingCount: string; readyCount: string; runningCount: string; oldestAge: string };
    freed: Freed[];
    tableCount: string;
    failingTables: Table[];
    plansToReview: Prospect[];
    mostToReclaim: Prospect[];
  };
}

interface ActionRow {
  name: string;
  isCleanup: boolean;
  deletesFiles: boolean;
  effect: string;
  settings: string[];
}
