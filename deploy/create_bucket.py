"""Creates a bucket once a new S3 server takes writes: create_bucket.py ENDPOINT BUCKET"""

import sys
import time

import boto3
from botocore.exceptions import BotoCoreError, ClientError

_PATIENCE_SECONDS = 120


def main(endpoint: str, bucket: str) -> None:
    client = boto3.client("s3", endpoint_url=endpoint)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            if bucket not in [found["Name"] for found in client.list_buckets().get("Buckets", [])]:
                client.create_bucket(Bucket=bucket)
            client.put_object(Bucket=bucket, Key="ready", Body=b"ready")
            return
        except (BotoCoreError, ClientError) as error:
            if time.monotonic() > deadline:
                sys.exit(f"cannot create the bucket {bucket} at {endpoint}: {error}")
            time.sleep(0.5)


if __name__ == "__main__":
    main(*sys.argv[1:])
