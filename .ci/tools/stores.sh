# Servers for the tests of remote storage: S3, GCS, Azure and HDFS. Debian's Go is too old.
conda_forge seaweedfs=4.18 $(command -v go >/dev/null || echo go-nocgo)
command -v npm >/dev/null || debian npm

PATH=$PATH:$PREFIX/env/bin GOBIN=$PREFIX/bin go install github.com/fsouza/fake-gcs-server@v1.56.1

echo '{}' >package.json
npm install --no-audit --no-fund azurite@3.37.0

cat >pom.xml <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pbstream</groupId> <artifactId>hdfs</artifactId> <version>0</version>
  <dependencies>
$(for library in org.apache.hadoop:hadoop-client-{api,runtime,minicluster}:3.4.2 \
  ch.qos.reload4j:reload4j:1.2.22 javax.xml.bind:jaxb-api:2.3.1; do
  IFS=: read -r group name version <<<"$library"
  echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId>"
  echo "<version>$version</version></dependency>"
done)
  </dependencies>
</project>
POM
maven_jars hadoop

programs "$PREFIX/env/bin/weed" "$PREFIX/bin/fake-gcs-server" "$PREFIX/node_modules/.bin/azurite-blob"
provide PBSTREAM_HADOOP_JARS "$PREFIX/hadoop"
