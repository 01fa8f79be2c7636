"""gs://"""

from obstore.store import GCSStore

from slipway.storage.buckets import RETRIES, Location, client_options, split_uri
from slipway.storage.settings import Env, first

# obstore reads these itself.
_CREDENTIALS = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_KEY")


def from_uri(uri: str, env: Env) -> Location:
    bucket, key = split_uri(uri)
    endpoint = env.get("GOOGLE_BASE_URL", "https://storage.googleapis.com").rstrip("/")

    def open_store(signed: bool) -> GCSStore:
        return GCSStore(
            bucket,
            config={"base_url": endpoint, "skip_signature": not signed},
            client_options=client_options(endpoint, env),
            retry_config=RETRIES,
        )

    signed = True if first(env, *_CREDENTIALS) else None
    return Location(endpoint, bucket, key, open_store, signed, _CREDENTIALS[0])
