<!-- For Maven: the jars of a Kafka broker. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>gazette.bench</groupId>
  <artifactId>kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
  </dependencies>
</project>
