"""Downloads a model with a generated client: python generated_client.py SERVER_URL CALLBACK_URL"""

import sys
from pathlib import Path

from mtlf_client import Client, models
from mtlf_client.api.model_files import get_model_file
from mtlf_client.api.nnwdaf_ml_model_provision import create_provision_subscription

client = Client(sys.argv[1], raise_on_unexpected_status=True)
request = models.NwdafMLModelProvSubsc(
    m_l_event_subscs=[models.MLEventSubscription("LINE", models.EventFilter())],
    notif_uri=sys.argv[2],
    supp_feats="B",
    event_req=models.ReportingInformation(imm_rep=True, notif_method="ONE_TIME"),
)
answer = create_provision_subscription.sync(client=client, body=request)
folder, secret = answer.m_l_event_notifs[0].m_l_file_addr.m_l_model_url.split("/")[-2:]
model = get_model_file.sync(folder, secret, client=client)
Path("generated.safetensors").write_bytes(model.payload.read())
