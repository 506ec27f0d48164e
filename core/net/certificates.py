"""The certificate authorities that Patchmill trusts.

A network that inspects TLS puts its own authority into the system's store, which requests ignores.
"""

import os
import re
import ssl
from contextlib import suppress

from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.util.ssl_ import create_urllib3_context

from ..errors import RecipeError

BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# The stores of Debian, Red Hat and SUSE. A Python from conda looks only in its own folder.
LINUX_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)
PEM_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def tls_context(authorities: str) -> ssl.SSLContext:
    """Return a context that trusts the system, certifi, the environment and some PEM text."""
    context: ssl.SSLContext = create_urllib3_context()
    # Verify as QGIS does. Python 3.13's strict mode rejects many companies' own authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_default_certs()
    for path in (DEFAULT_CA_BUNDLE_PATH, *LINUX_BUNDLES):
        with suppress(OSError):
            context.load_verify_locations(path)
    for certificate in PEM_CERTIFICATE.findall(authorities):
        with suppress(ssl.SSLError):  # one that OpenSSL cannot parse must not cost the others
            context.load_verify_locations(cadata=certificate)
    for variable in filter(os.environ.get, BUNDLE_VARIABLES):
        path = os.environ[variable]
        try:
            is_folder = os.path.isdir(path)  # noqa: PTH112
            context.load_verify_locations(**{"capath" if is_folder else "cafile": path})
        except OSError:
            raise RecipeError(f"{variable} is {path}, which is no PEM certificate file.") from None
    return context


def trusted_pem(authorities: str) -> str:
    """Return what `tls_context` trusts as PEM text, for another program."""
    certificates = tls_context(authorities).get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates))
