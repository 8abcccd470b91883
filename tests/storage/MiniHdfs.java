import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A name node and a data node. Its arguments are a folder and the port for WebHDFS. */
public class MiniHdfs {
  public static void main(String[] arguments) throws Exception {
    Configuration settings = new Configuration();
    settings.setBoolean("dfs.permissions.enabled", false);
    settings.setInt("dfs.replication", 1);
    settings.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 20);
    new MiniDFSCluster.Builder(settings, new File(arguments[0]))
        .nameNodeHttpPort(Integer.parseInt(arguments[1]))
        .build()
        .waitActive();
    Thread.currentThread().join();
  }
}
