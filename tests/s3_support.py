import os
from contextlib import contextmanager
from unittest.mock import patch

from s3fs import S3FileSystem


@contextmanager
def aws_variables(variables):
    """Makes these the only AWS_* variables of this process, so that no client reaches any other store."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with patch.dict(os.environ, others | variables, clear=True):
        S3FileSystem.clear_instance_cache()
        try:
            yield
        finally:
            S3FileSystem.clear_instance_cache()
