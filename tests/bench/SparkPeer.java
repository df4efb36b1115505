// Spark's sweep of `db.t` in a Hadoop catalog, on every core.

import java.lang.management.ManagementFactory;
import org.apache.spark.sql.SparkSession;

class SparkPeer {
  /** Takes the warehouse. Prints the JVM's age in seconds, before the call and after it. */
  public static void main(String[] arguments) {
    SparkSession spark =
        SparkSession.builder()
            .master("local[*]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.ui.enabled", "false")
            .config("spark.local.dir", ".")
            .config("spark.log.level", "ERROR")
            .config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
            .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
            .config("spark.sql.catalog.lake.type", "hadoop")
            .config("spark.sql.catalog.lake.warehouse", arguments[0])
            .getOrCreate();
    spark.sql("DESCRIBE TABLE lake.db.t").collectAsList();
    printAge();
    spark.sql("CALL lake.system.remove_orphan_files(table => 'db.t')");
    printAge();
    spark.stop();
  }

  static void printAge() {
    System.out.println(ManagementFactory.getRuntimeMXBean().getUptime() / 1e3);
  }
}
