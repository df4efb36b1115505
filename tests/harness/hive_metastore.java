// Hive's own metastore, served on one address. Its stock launcher binds every interface.

import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

class Metastore {
  /** Takes a host and a port. Hive's settings come from system properties. */
  public static void main(String[] arguments) throws Exception {
    HiveConf conf = new HiveConf();
    // The tables that locks live in, which Hive does not create on demand.
    TxnDbUtil.prepDb(conf);
    HiveMetaStore.HMSHandler handler = new HiveMetaStore.HMSHandler("test", conf, false);
    IHMSHandler retrying = RetryingHMSHandler.getProxy(conf, handler, false);
    TServerSocket socket = new TServerSocket(new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1])));
    new TThreadPoolServer(
            new TThreadPoolServer.Args(socket)
                .processor(new TUGIBasedProcessor<>(retrying))
                .transportFactory(new TUGIContainingTransport.Factory()))
        .serve();
  }
}
