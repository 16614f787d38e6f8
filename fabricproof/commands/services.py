from argparse import Namespace

from nacl.signing import SigningKey

from fabricproof.logs import log_to_stderr
from protocol.agreement import Agreement
from protocol.io.application import Application
from protocol.io.client import Client, checked_url
from protocol.io.clock import now_ms
from protocol.io.folder import Folder
from protocol.io.server import serve
from protocol.io.tls import client_context
from prover.gateway.host import GatewayHost
from verifier.host import VerifierHost


def gateway(options: Namespace) -> int:
    log_to_stderr(options.log_json)
    proxy = checked_url(options.proxy, ["http"]) if options.proxy else None

    def dial(agreement: Agreement, key: SigningKey) -> Client:
        context = client_context(key, agreement.parties.verifier, agreement.digest)
        return Client(checked_url(options.verifier), agreement.digest, context, proxy)

    if not options.shadow:
        checked_url(options.verifier)
    host = GatewayHost(Folder(options.folder), now_ms, None if options.shadow else dial)
    serve(options.listen, host.context, Application(host.handle, host.take_reports), host.tick)
    return 0


def verifier(options: Namespace) -> int:
    log_to_stderr(options.log_json)
    host = VerifierHost(Folder(options.folder), now_ms())
    serve(options.listen, host.context, Application(host.handle), host.tick)
    return 0
