"""A real Kafka broker, and Confluent's client to write to it."""

import contextlib
import itertools
import signal
import subprocess

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

import kafka_broker
from support import tokens
from support.certificates import Identity
from support.servers import free_port, relay, server, wait_for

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
        self.issuer, key_set = tokens.Issuer(), (folder / "keys.json").as_uri()
        (folder / "keys.json").write_text(self.issuer.key_set())
        self._settings = kafka_broker.settings_of(folder, self.ports) | {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "authority.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": key_set,
            "sasl.oauthbearer.expected.issuer": tokens.ISSUER,
            "sasl.oauthbearer.expected.audience": tokens.AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "log.cleaner.backoff.ms": 200,
            # A broker that was killed may come back only once its session has ended.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
        }
        # Clients of this listener are sent to a port on which only `recorded` listens.
        self._relayed = free_port(), free_port()
        self._settings["listeners"] += f",RELAYED://127.0.0.1:{self._relayed[1]}"
        self._settings["advertised.listeners"] += f",RELAYED://127.0.0.1:{self._relayed[0]}"
        self._settings["listener.security.protocol.map"] += ",RELAYED:PLAINTEXT"
        for listener in ("sasl_plaintext", "sasl_ssl"):
            plain = f'{_LOGINS}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            scram = f"{_LOGINS}.scram.ScramLoginModule required;"
            for name, login in {
                "plain": plain,
                "scram-sha-256": scram,
                "scram-sha-512": scram,
                "oauthbearer": f"{_LOGINS}.oauthbearer.OAuthBearerLoginModule required;",
            }.items():
                self._settings[f"listener.name.{listener}.{name}.sasl.jaas.config"] = login
            oauth = f"listener.name.{listener}.oauthbearer"
            self._settings |= {
                f"{oauth}.sasl.server.callback.handler.class": (
                    f"{_LOGINS}.oauthbearer.OAuthBearerValidatorCallbackHandler"
                ),
                # With any limit, a session also ends when its token does.
                f"{oauth}.connections.max.reauth.ms": 3_600_000,
            }
        self._cluster = cluster
        self._command = kafka_broker.prepare(jars, folder, self._settings, self._cluster)
        self._command.insert(1, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set}")
        self._quiet = {**self.config, "log_level": 0}

    def secured(self, protocol, **more):
        """The properties that reach this listener."""
        config = {
            "bootstrap.servers": f"127.0.0.1:{self.ports[protocol]}",
            "security.protocol": protocol,
        }
        if protocol.endswith("SSL"):
            config |= {
                "ssl.truststore.type": "PEM",
                "ssl.truststore.certificates": self.authority.certificate(),
            }
        return config | more

    @contextlib.contextmanager
    def recorded(self):
        """Gives an address of the broker, and all the bytes that it has sent from there."""
        with relay(*self._relayed) as answers:
            yield f"127.0.0.1:{self._relayed[0]}", answers

    def java(self, *arguments):
        """The output of a class of Kafka's, or of a source file that uses those."""
        command = ["java", "-cp", f"{self._jars}/*", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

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
    def another(self, folder, node=2):
        """Runs a further broker, with the data that it last had in `folder`."""
        port, count = free_port(), len(self.admin.list_topics(timeout=60).brokers)
        settings = kafka_broker.settings_of(folder, {"PLAINTEXT": port}) | {
            "process.roles": "broker",
            "node.id": node,
            "listeners": f"PLAINTEXT://127.0.0.1:{port}",
            "controller.quorum.voters": self._settings["controller.quorum.voters"],
        }
        folder.mkdir(exist_ok=True)
        with server(
            kafka_broker.prepare(self._jars, folder, settings, self._cluster), port, folder / "log"
        ) as process:

            def is_gone():
                with contextlib.suppress(KafkaException):
                    return node not in self.admin.list_topics(timeout=2).brokers

            def stop():
                process.terminate()
                process.wait()
                wait_for(is_gone, f"the broker {node} to go")

            try:
                self._wait_for_brokers(count + 1)
                yield stop
            finally:
                stop()

    def producer(self, **config):
        return Producer({**self._quiet, "linger.ms": 5, **config})

    def topic(self, partitions=1, name=None, brokers=None, **config):
        """A new topic. `brokers` has the replicas of each partition."""
        name, brokers = name or f"topic-{next(_names)}", brokers or [[1]] * partitions
        new = NewTopic(name, len(brokers), replica_assignment=brokers, config=config)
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
        config = {**self._broker._quiet, "group.id": group, "enable.auto.commit": False}
        with contextlib.closing(Consumer(config)) as consumer:
            yield consumer

    def wait_for_leaders(self, count):
        self.partitions = count

        def all_answer():
            # A client that once found a partition with no leader keeps that answer for minutes.
            with self._consumer("anyone") as consumer, contextlib.suppress(KafkaException):
                return [
                    consumer.get_watermark_offsets(TopicPartition(self.name, n), 2)
                    for n in range(count)
                ]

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

    def _starts(self):
        return [TopicPartition(self.name, n, OFFSET_BEGINNING) for n in range(self.partitions)]

    def count(self):
        with self._consumer("anyone") as consumer:
            ranges = [consumer.get_watermark_offsets(start, 60) for start in self._starts()]
        return sum(end - first for first, end in ranges)

    def records(self):
        """All that it holds now, as Confluent's messages."""
        count = self.count()
        with self._consumer("anyone") as consumer:
            consumer.assign(self._starts())
            found = consumer.consume(count, 60) if count else []
        assert len(found) == count
        assert not any(record.error() for record in found)
        return found

    def grow(self, count):
        more = NewPartitions(self.name, count, [[1]] * (count - self.partitions))
        _done(self._broker.admin.create_partitions([more]))
        self.wait_for_leaders(count)
        self._producer = self._broker.producer()

    def first_segment(self):
        return self._broker._folder / "data" / f"{self.name}-0" / f"{0:020}.log"

    def configure(self, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource("topic", self.name, incremental_configs=[entry])
        _done(self._broker.admin.incremental_alter_configs([change]))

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
