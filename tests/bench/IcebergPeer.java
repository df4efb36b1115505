// The work of the benchmarks, done by Iceberg's Java library on a filesystem table.

import java.util.List;
import java.util.concurrent.ForkJoinPool;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.ManifestFile;
import org.apache.iceberg.ManifestFiles;
import org.apache.iceberg.Table;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.io.CloseableIterable;

class IcebergPeer {
  /** Takes `expire TABLE SNAPSHOTS_TO_KEEP` or `read TABLE`. */
  public static void main(String[] arguments) throws Exception {
    Table table = new HadoopTables(new Configuration()).load(arguments[1]);
    if (arguments[0].equals("expire")) {
      int kept = Integer.parseInt(arguments[2]);
      table.expireSnapshots().expireOlderThan(System.currentTimeMillis()).retainLast(kept).commit();
    } else {
      readPaths(table);
    }
  }

  /** Reads every path twice, on every core. Prints the count and the seconds of the second, warm pass. */
  static void readPaths(Table table) throws Exception {
    List<ManifestFile> manifests = table.currentSnapshot().dataManifests(table.io());
    ForkJoinPool pool = new ForkJoinPool(Runtime.getRuntime().availableProcessors());
    long start = 0;
    long paths = 0;
    for (int pass = 0; pass < 2; pass++) {
      start = System.nanoTime();
      paths = pool.submit(() -> manifests.parallelStream().mapToLong(each -> count(table, each)).sum()).get();
    }
    System.out.println(paths + " " + (System.nanoTime() - start) / 1e9);
  }

  static long count(Table table, ManifestFile manifest) {
    long count = 0;
    try (CloseableIterable<String> paths = ManifestFiles.readPaths(manifest, table.io())) {
      for (String path : paths) {
        count++;
      }
    } catch (java.io.IOException error) {
      throw new java.io.UncheckedIOException(error);
    }
    return count;
  }
}
