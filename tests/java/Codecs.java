import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.zip.GZIPInputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;

/**
 * {@code Codecs FILE...}: with the Hadoop codec that its name asks for, decompress each file to
 * FILE.plain, and compress that to FILE.again. A gzip file also goes to FILE.jdk by Java's own.
 */
public final class Codecs {
  /** A stream such as a socket's, on which Java stops after a gzip file's first member. */
  private static final class Hesitant extends FileInputStream {
    Hesitant(String name) throws Exception {
      super(name);
    }

    @Override
    public int available() {
      return 0;
    }
  }

  public static void main(String[] names) throws Exception {
    CompressionCodecFactory codecs = new CompressionCodecFactory(new Configuration());
    for (String name : names) {
      CompressionCodec codec = codecs.getCodec(new Path(name));
      try (InputStream in = codec.createInputStream(new FileInputStream(name))) {
        Files.copy(in, Paths.get(name + ".plain"));
      }
      byte[] plain = Files.readAllBytes(Paths.get(name + ".plain"));
      try (OutputStream out = codec.createOutputStream(new FileOutputStream(name + ".again"))) {
        // Small writes make groups of one block, and a large one makes a group of several.
        int half = plain.length / 2;
        for (int at = 0; at < half; at += 1000) {
          out.write(plain, at, Math.min(1000, half - at));
        }
        out.write(plain, half, plain.length - half);
      }
      if (name.endsWith(".gz")) {
        try (InputStream in = new GZIPInputStream(new Hesitant(name))) {
          Files.copy(in, Paths.get(name + ".jdk"));
        }
      }
    }
  }
}
