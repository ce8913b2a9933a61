"""The Spark sessions that tests run in."""

import socket
import sys

import repeval_spark as rs

# Tests are thousands of small jobs, which the quick compiler alone serves best.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
SERVERLESS_SETTINGS = ("spark.sql.session.timeZone", "spark.sql.shuffle.partitions", "spark.sql.ansi.enabled")


def start(warehouse, connect=False):
    config = {
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.sql.warehouse.dir": str(warehouse),
        "spark.sql.shuffle.partitions": "2",
        # Compiling a query takes longer than running it on a test's table. Fresh processes still do compile.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    }
    if not connect:
        return rs.local_session(config)
    from pyspark.sql.connect.client.core import DefaultChannelBuilder

    # A free port, so that two servers can run at once. A local client looks only at the default one.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    DefaultChannelBuilder.default_port = staticmethod(lambda: port)
    session = rs.local_session(config | {"spark.remote": "local[2]", "spark.connect.grpc.binding.port": str(port)})
    _refuse_what_serverless_refuses()
    return session


def _refuse_what_serverless_refuses():
    from pyspark.sql.connect.conf import RuntimeConf
    from pyspark.sql.connect.dataframe import DataFrame

    def refuse(*_, **__):
        raise RuntimeError("[NOT_SUPPORTED_WITH_SERVERLESS] This is not supported on serverless compute.")

    def guarded(method):
        def call(self, key, *args, **kwargs):
            # PySpark's own reads are the platform's business.
            own = sys._getframe(1).f_globals["__name__"].startswith("pyspark")
            return (method if own or key in SERVERLESS_SETTINGS else refuse)(self, key, *args, **kwargs)

        return call

    DataFrame.cache = DataFrame.persist = DataFrame.checkpoint = DataFrame.localCheckpoint = refuse
    RuntimeConf.get, RuntimeConf.set = guarded(RuntimeConf.get), guarded(RuntimeConf.set)
