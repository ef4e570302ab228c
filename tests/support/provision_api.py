"""Requests to Nnwdaf_MLModelProvision."""

PATH = "/nnwdaf-mlmodelprovision/v1/subscriptions"


def subscription(uri, event=None, **rest):
    events = [{"mLEvent": "LINE", "mLEventFilter": {}} | (event or {})]
    return {"mLEventSubscs": events, "notifUri": uri, "suppFeats": "B"} | rest
