apiVersion: v2
name: icesweep
description: Keeps Apache Iceberg tables clean, without Spark or a JVM
type: application
version: 0.1.0
appVersion: "0.1.0"
