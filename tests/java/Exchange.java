import com.google.protobuf.ExtensionRegistry;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import com.google.protobuf.TextFormat;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * Java's side of the stream tests, on standard input and output: {@code Exchange MODE CLASS}.
 *
 * <p>write: lines of text format to a stream. print: a stream to lines of text format. merge: each
 * pair of records to one. echo: each record back as soon as it has arrived.
 */
public final class Exchange {
  public static void main(String[] arguments) throws Exception {
    Message type =
        (Message) Class.forName(arguments[1]).getMethod("getDefaultInstance").invoke(null);
    ExtensionRegistry extensions = ExtensionRegistry.newInstance();
    kinds.Extras.registerAllExtensions(extensions);
    try {
      switch (arguments[0]) {
        case "write":
          write(type, extensions);
          break;
        case "merge":
          merge(type, extensions);
          break;
        default:
          repeat(type, extensions, arguments[0].equals("print"));
      }
    } catch (InvalidProtocolBufferException refusal) {
      System.err.println(refusal.getMessage());
      System.exit(3);
    }
    System.out.flush();
  }

  private static void write(Message type, ExtensionRegistry extensions) throws Exception {
    BufferedReader lines =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      Message.Builder builder = type.newBuilderForType();
      TextFormat.merge(line, extensions, builder);
      builder.buildPartial().writeDelimitedTo(System.out);
    }
  }

  private static void merge(Message type, ExtensionRegistry extensions) throws Exception {
    Message.Builder builder = type.newBuilderForType();
    while (builder.mergeDelimitedFrom(System.in, extensions)) {
      builder.mergeDelimitedFrom(System.in, extensions);
      builder.build().writeDelimitedTo(System.out);
      builder = type.newBuilderForType();
    }
  }

  private static void repeat(Message type, ExtensionRegistry extensions, boolean asText)
      throws Exception {
    Message message;
    while ((message = type.getParserForType().parseDelimitedFrom(System.in, extensions)) != null) {
      if (asText) {
        System.out.println(TextFormat.printer().shortDebugString(message));
      } else {
        message.writeDelimitedTo(System.out);
      }
      System.out.flush();
    }
  }
}
