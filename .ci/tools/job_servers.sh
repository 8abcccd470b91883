# Beam's job servers for Flink and Spark, put together from the runners' libraries. Each is a small
# jar that names the others in its manifest. Flink's also has all that a cluster is started from.
debian default-jdk-headless
beam=2.77.0 flink=1.20.3 spark=3.5.10

# job_server NAME MAIN_CLASS GROUP:ARTIFACT:VERSION...
job_server() {
  mkdir "$1" && pushd "$1"
  {
    echo "<project><modelVersion>4.0.0</modelVersion><groupId>pbstream</groupId>"
    echo "<artifactId>$1</artifactId><version>0</version><dependencies>"
    for each in "${@:3}"; do
      printf '<dependency><groupId>%s</groupId><artifactId>%s</artifactId>' $(tr : ' ' <<<"${each%:*}")
      echo "<version>${each##*:}</version></dependency>"
    done
    echo "</dependencies></project>"
  } >pom.xml
  maven_jars lib -DincludeScope=runtime
  { echo "Main-Class: $2" && echo "Class-Path: " && printf '  %s\n' lib/*.jar; } >manifest
  jar --create --file job-server.jar --manifest manifest
  provide "PBSTREAM_${1^^}_JAR" "$PWD/job-server.jar"
  popd
}

job_server flink org.apache.beam.runners.flink.FlinkJobServerDriver \
  org.apache.beam:beam-runners-flink-1.20:$beam \
  org.apache.flink:flink-statebackend-rocksdb:$flink org.slf4j:slf4j-simple:2.0.16
job_server spark org.apache.beam.runners.spark.SparkJobServerDriver \
  org.apache.spark:spark-{core,sql,streaming}_2.12:$spark \
  org.apache.beam:beam-runners-spark-3:$beam com.fasterxml.jackson.core:jackson-core:2.15.2
