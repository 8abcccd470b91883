"""Real servers for each store, behind the counting proxy. `.ci/install stores` installs them.

Files are put and fetched past the proxy, by clients that pbstream does not use for it.

    python -m tests.storage.stores SECONDS

serves S3 with that latency until its input closes, and prints the proxy's URL and the server's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen
from uuid import uuid4

from tests.storage.servers import HOST, free_ports, proxy_to

SECRET = "dummy-secret-key"
# Azurite's published development account.
AZURE_ACCOUNT = "devstoreaccount1"
AZURE_KEY = (
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)


class Store:
    """Attributes: `environment` and `settings` lead clients, and fsspec's drivers, to the proxy."""

    program = ""
    beam_flags = ()
    environment = settings = {}  # noqa: RUF012

    @classmethod
    def is_installed(cls):
        return bool(shutil.which(cls.program))

    @contextmanager
    def running(self, folder):
        self.folder, [self.port] = Path(folder), free_ports(1)
        self.url = f"http://{HOST}:{self.port}"
        with open(log := self.folder / "log", "wb") as output:
            process = subprocess.Popen(self.command(), stdout=output, stderr=output, cwd=folder)
        try:
            deadline = time.monotonic() + 120
            while not self.is_up():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            with proxy_to(self.port) as self.proxy:
                yield self
        finally:
            process.kill()
            process.wait()

    def is_up(self):
        try:
            self.put(self.new_bucket(), "ready", b"ready")
        except Exception:
            return False
        return True

    def new_bucket(self):
        self.make_bucket(bucket := uuid4().hex)
        return bucket

    def root(self, bucket, on_beam):
        return f"{self.scheme}://{bucket}"


class Gcs(Store):
    program, scheme = "fake-gcs-server", "gs"
    settings = {"gcs": {"token": "anon"}}  # noqa: RUF012

    def command(self):
        flags = f"-scheme http -host {HOST} -port {self.port} -backend memory -log-level error"
        return [self.program, *flags.split()]

    @property
    def environment(self):
        user = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), SECRET)
        user |= {"type": "authorized_user", "expiry": "2200-01-01T00:00:00Z"}
        (credentials := self.folder / "credentials.json").write_text(json.dumps(user))
        return {
            "STORAGE_EMULATOR_HOST": self.proxy.url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(credentials),
            "GOOGLE_CLOUD_PROJECT": "test",
            "NO_GCE_CHECK": "true",
        }

    def ask(self, route, body=None):
        with urlopen(Request(self.url + route, body, {"Accept-Encoding": "gzip"})) as answer:
            return answer.read()

    def make_bucket(self, bucket):
        self.ask("/storage/v1/b", json.dumps({"name": bucket}).encode())

    def put(self, bucket, key, data, encoding=""):
        query = f"uploadType=media&name={quote(key, safe='')}&contentEncoding={encoding}"
        self.ask(f"/upload/storage/v1/b/{bucket}/o?{query}", data)

    def get(self, bucket, key):
        return self.ask(f"/download/storage/v1/b/{bucket}/o/{quote(key, safe='')}?alt=media")

    def keys(self, bucket):
        listing = json.loads(self.ask(f"/storage/v1/b/{bucket}/o?maxResults=9999"))
        return [item["name"] for item in listing.get("items", ())]


class S3(Store):
    program, scheme = "weed", "s3"

    def command(self):
        identity = {"name": "test", "actions": ["Admin"]}
        identity["credentials"] = [{"accessKey": "dummy", "secretKey": SECRET}]
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        master, volume, filer = free_ports(3)
        flags = (
            f"server -dir=. -ip={HOST} -ip.bind={HOST} -master.port={master} -volume.port={volume} "
            f"-filer.port={filer} -s3 -s3.port={self.port} -s3.config=s3.json -s3.port.iceberg=0 "
            "-volume.max=2000 -master.volumeSizeLimitMB=1000 -volume.minFreeSpace=0 "
            "-master.telemetry=false -master.raftHashicorp -master.electionTimeout=1s"
        )
        return [self.program, *flags.split()]

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.proxy.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    @cached_property
    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="dummy",
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, signature_version="s3v4"),
        )

    def make_bucket(self, bucket):
        self.client.create_bucket(Bucket=bucket)

    def put(self, bucket, key, data, encoding=""):
        marks = {"ContentEncoding": encoding} if encoding else {}
        self.client.put_object(Bucket=bucket, Key=key, Body=data, **marks)

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket):
        """Uploads that were begun and not ended count too."""
        objects = self.client.list_objects_v2(Bucket=bucket).get("Contents", [])
        uploads = self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])
        return [each["Key"] for each in objects + uploads]


class Azure(Store):
    program, scheme = "azurite-blob", "az"

    def command(self):
        flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
        return [self.program, "--blobHost", HOST, "--blobPort", str(self.port), *flags.split()]

    def connection(self, url):
        return (
            f"DefaultEndpointsProtocol=http;AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};"
            f"BlobEndpoint={url}/{AZURE_ACCOUNT};"
        )

    @property
    def environment(self):
        return {"AZURE_STORAGE_CONNECTION_STRING": self.connection(self.proxy.url)}

    @cached_property
    def client(self):
        from azure.storage.blob import BlobServiceClient

        return BlobServiceClient.from_connection_string(self.connection(self.url), retry_total=0)

    def root(self, bucket, on_beam):
        return f"azfs://{AZURE_ACCOUNT}/{bucket}" if on_beam else f"az://{bucket}"

    def make_bucket(self, bucket):
        self.client.create_container(bucket)

    def put(self, bucket, key, data, encoding=""):
        from azure.storage.blob import ContentSettings

        marks = ContentSettings(content_encoding=encoding or None)
        self.client.get_blob_client(bucket, key).upload_blob(
            data, overwrite=True, content_settings=marks
        )

    def get(self, bucket, key):
        return self.client.get_blob_client(bucket, key).download_blob().readall()

    def keys(self, bucket):
        return list(self.client.get_container_client(bucket).list_blob_names())


class Hdfs(Store):
    """The proxy sees the name node's requests alone."""

    @classmethod
    def is_installed(cls):
        return bool(shutil.which("java") and os.environ.get("PBSTREAM_HADOOP_JARS"))

    def command(self):
        jars, source = os.environ["PBSTREAM_HADOOP_JARS"], Path(__file__).with_name("MiniHdfs.java")
        quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"]
        return ["java", *quick, "-cp", f"{jars}/*", source, self.folder / "dfs", str(self.port)]

    @property
    def beam_flags(self):
        return [f"--hdfs_host={HOST}", f"--hdfs_port={self.proxy.port}", "--hdfs_user=test"]

    @cached_property
    def client(self):
        from hdfs import InsecureClient

        return InsecureClient(self.url, user="test")

    def root(self, bucket, on_beam):
        return (
            f"hdfs://{bucket}" if on_beam else f"webhdfs://test@{HOST}:{self.proxy.port}/{bucket}"
        )

    def make_bucket(self, bucket):
        self.client.makedirs(f"/{bucket}")

    def put(self, bucket, key, data):
        self.client.write(f"/{bucket}/{key}", data, overwrite=True)

    def get(self, bucket, key):
        with self.client.read(f"/{bucket}/{key}") as file:
            return file.read()

    def keys(self, bucket):
        walk = self.client.walk(f"/{bucket}")
        return [f"{at}/{name}"[len(bucket) + 2 :] for at, _, names in walk for name in names]


class Disk(Store):
    proxy = None

    @classmethod
    def is_installed(cls):
        return True

    @contextmanager
    def running(self, folder):
        self.folder = Path(folder)
        yield self

    def root(self, bucket, on_beam):
        return str(self.folder / bucket)

    def make_bucket(self, bucket):
        (self.folder / bucket).mkdir()

    def put(self, bucket, key, data):
        (path := self.folder / bucket / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def get(self, bucket, key):
        return (self.folder / bucket / key).read_bytes()

    def keys(self, bucket):
        top = self.folder / bucket
        return [str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()]


STORES = {"disk": Disk, "gcs": Gcs, "s3": S3, "azure": Azure, "hdfs": Hdfs}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, S3().running(scratch) as store:
        store.proxy.reset(delay=float(sys.argv[1]))
        print(store.proxy.url, store.url, flush=True)
        sys.stdin.read()
