"""Runs in Debezium's environment, counts events until it has those of the job in its argument, and prints the count."""

import json
import os
import sys
import threading
import time
from typing import Any

import jpype
from pydbzengine.engine.jvm import ensure_jvm_started

PATIENCE_SECONDS = 60
SETTLE_SECONDS = 3

job = json.loads(sys.argv[1])
ensure_jvm_started()


@jpype.JImplements("io.debezium.engine.DebeziumEngine$ChangeConsumer")
class Counter:
    """pydbzengine's own consumer crosses from Python to Java for every event. This one does so for every batch."""

    def __init__(self) -> None:
        self.count = 0
        self.is_done = threading.Event()

    @jpype.JOverride
    def handleBatch(self, records: Any, committer: Any) -> None:
        if size := records.size():
            self.count += size
            committer.markProcessed(records.get(size - 1))
        committer.markBatchFinished()
        if self.count >= job["events"]:
            self.is_done.set()


properties, counter = jpype.JClass("java.util.Properties")(), Counter()
for name, value in job["properties"].items():
    properties.setProperty(name, str(value))
builder = jpype.JClass("io.debezium.engine.DebeziumEngine").create(jpype.JClass("io.debezium.embedded.Connect"))
engine = builder.using(properties).notifying(counter).build()
jpype.JClass("java.lang.Thread")(engine).start()

counted_before = 0
while not counter.is_done.wait(PATIENCE_SECONDS) and counter.count > counted_before:
    counted_before = counter.count
if job["stop_cleanly"]:
    time.sleep(SETTLE_SECONDS)
    engine.close()
print(f"\n{counter.count}", flush=True)
# The JVM's shutdown is not part of reading.
os._exit(0 if counter.count else 1)
