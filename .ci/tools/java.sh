# Java's protobuf runtime, with which tests exchange streams.
debian default-jdk-headless libprotobuf-java protobuf-compiler
