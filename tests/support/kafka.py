"""A real Kafka broker, and Confluent's client to write to it."""

import contextlib
import itertools
import signal

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    NewPartitions,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

import kafka_broker
from support.certificates import Identity
from support.servers import free_port, server, wait_for

USER, PASSWORD = "reader", "Tr0ub4dor-hush"
_LOGINS = "org.apache.kafka.common.security"
_NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)
_names = itertools.count()


def _done(futures):
    return [future.result(60) for future in futures.values()]


class Broker:
    """It listens with each security protocol, and on SSL asks for a client's certificate."""

    @classmethod
    @contextlib.contextmanager
    def started(cls, jars, folder, cluster=None):
        with contextlib.ExitStack() as running:
            broker = cls(jars, folder, running, cluster or kafka_broker.new_cluster_id())
            broker.start()
            broker._prepare()
            yield broker

    def __init__(self, jars, folder, running, cluster):
        self._jars, self._folder, self._running = jars, folder, running
        self.ports = {
            name: free_port() for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
        }
        self.address = f"127.0.0.1:{self.ports['PLAINTEXT']}"
        self.config = {"bootstrap.servers": self.address}
        self.authority = Identity("authority")
        own = Identity("broker", self.authority)
        (folder / "authority.pem").write_text(self.authority.certificate())
        (folder / "broker.pem").write_text(own.key() + own.certificate())
        self._settings = kafka_broker.settings_of(folder, self.ports) | {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "authority.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "log.cleaner.backoff.ms": 200,
            # A broker that was killed may come back only once its session has ended.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
        }
        for listener in ("sasl_plaintext", "sasl_ssl"):
            plain = f'{_LOGINS}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            scram = f"{_LOGINS}.scram.ScramLoginModule required;"
            for name, login in {
                "plain": plain,
                "scram-sha-256": scram,
                "scram-sha-512": scram,
            }.items():
                self._settings[f"listener.name.{listener}.{name}.sasl.jaas.config"] = login
        self._cluster = cluster
        self._command = kafka_broker.prepare(jars, folder, self._settings, self._cluster)
        self._quiet = {**self.config, "log_level": 0}

    def start(self):
        self._process = self._running.enter_context(
            server(self._command, self.ports["PLAINTEXT"], self._folder / "log")
        )
        self.admin = AdminClient(self._quiet)
        self._wait_for_brokers(1)
        self._wait_for_coordinator()

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.thaw()

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
        self._wait_for_brokers(1)
        self._wait_for_coordinator()

    @contextlib.contextmanager
    def killed(self):
        self._process.kill()
        self._process.wait()
        try:
            yield
        finally:
            self.start()

    def _wait_for_brokers(self, count):
        def are_up():
            with contextlib.suppress(KafkaException):
                return len(self.admin.list_topics(timeout=2).brokers) == count

        wait_for(are_up, f"{count} broker(s)")

    def _wait_for_coordinator(self):
        """A broker names itself as the groups' coordinator before it has taken that role up, and
        Confluent's client does not ask for a group's offsets again after such a refusal."""

        def answers():
            try:
                return consumer.committed([TopicPartition("any", 0)], 60)
            except KafkaException as error:
                if error.args[0].code() not in _NO_COORDINATOR_YET:
                    raise

        with contextlib.closing(Consumer({**self._quiet, "group.id": "anyone"})) as consumer:
            wait_for(answers, "the groups' coordinator")

    def _prepare(self):
        """Adds the user, and has Kafka make its own topics while there is only this broker."""
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(
                USER, ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            _done(self.admin.alter_user_scram_credentials([user]))
        self.producer(**{"transactional.id": "anyone"}).init_transactions(60)

    @contextlib.contextmanager
    def second(self, folder):
        """Runs the broker 2, and gives a function that stops it."""
        port = free_port()
        settings = kafka_broker.settings_of(folder, {"PLAINTEXT": port}) | {
            "process.roles": "broker",
            "node.id": 2,
            "listeners": f"PLAINTEXT://127.0.0.1:{port}",
            "controller.quorum.voters": self._settings["controller.quorum.voters"],
        }
        with server(
            kafka_broker.prepare(self._jars, folder, settings, self._cluster), port, folder / "log"
        ) as process:

            def stop():
                process.terminate()
                process.wait()
                self._wait_for_brokers(1)

            try:
                self._wait_for_brokers(2)
                yield stop
            finally:
                stop()

    def producer(self, **config):
        return Producer({**self._quiet, "linger.ms": 5, **config})

    def topic(self, partitions=1, name=None, brokers=None, **config):
        """A new topic. `brokers` has the leader of each partition."""
        name, brokers = name or f"topic-{next(_names)}", brokers or [1] * partitions
        new = NewTopic(name, len(brokers), replica_assignment=[[b] for b in brokers], config=config)
        _done(self.admin.create_topics([new]))
        topic = Topic(self, name)
        topic.wait_for_leaders(len(brokers))
        return topic


class Topic:
    def __init__(self, broker, name):
        self._broker, self.name = broker, name
        self._producer = broker.producer()

    @contextlib.contextmanager
    def _consumer(self, group):
        with contextlib.closing(Consumer({**self._broker._quiet, "group.id": group})) as consumer:
            yield consumer

    def wait_for_leaders(self, count):
        self.partitions = count

        def all_answer():
            with contextlib.suppress(KafkaException):
                return [
                    consumer.get_watermark_offsets(TopicPartition(self.name, n), 2)
                    for n in range(count)
                ]

        with self._consumer("anyone") as consumer:
            wait_for(all_answer, "the topic's leaders")

    def write(self, values, partition=0, producer=None, **fields):
        """A value that is a number is written as text, and a dict holds a record's fields."""
        producer, failures = self._producer if producer is None else producer, []
        for value in values:
            record = value if isinstance(value, dict) else {"value": str(value)}
            record = {"partition": partition, **fields, **record}
            producer.produce(
                self.name, on_delivery=lambda error, _: failures.append(error), **record
            )
        assert producer.flush(60) == 0
        assert not any(failures), next(filter(None, failures))

    def grow(self, count):
        more = NewPartitions(self.name, count, [[1]] * (count - self.partitions))
        _done(self._broker.admin.create_partitions([more]))
        self.wait_for_leaders(count)
        self._producer = self._broker.producer()

    def delete_before(self, offset):
        _done(self._broker.admin.delete_records([TopicPartition(self.name, 0, offset)]))

    def delete(self):
        _done(self._broker.admin.delete_topics([self.name]))

    def committed(self, group):
        """The group's offset in each partition, or `None`."""
        with self._consumer(group) as consumer:
            found = consumer.committed(
                [TopicPartition(self.name, n) for n in range(self.partitions)], 60
            )
        return [None if entry.offset < 0 else entry.offset for entry in found]

    def commit(self, group, offset):
        with self._consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(self.name, 0, offset)], asynchronous=False)
