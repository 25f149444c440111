"""Netlink messages for which pyroute2's own types lack an attribute. The names are the kernel's."""

from pyroute2.netlink import NLA_F_NESTED, nla, nlmsg
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg
from pyroute2.netlink.rtnl.tcmsg import sched_bpf, sched_tbf, tcmsg


class Acknowledgement(nlmsg):
    """With NETLINK_CAP_ACK, only the request's header comes back."""

    fields = (("error", "i"), ("request", "16s"))
    nla_map = ((1, "NLMSGERR_ATTR_MSG", "asciiz"),)


class LinkFlags(nlmsg):
    """A link without its attributes, which are slow to decode."""

    fields = ifinfmsg.fields


class Shaper(nlmsg):
    """pyroute2's tbf stops at 34 Gb/s, and gives the burst as a time."""

    fields = tcmsg.fields
    nla_map = ((1, "TCA_KIND", "asciiz"), (2, "TCA_OPTIONS", "Options"))

    class Options(nla):
        nla_map = (
            (1, "TCA_TBF_PARMS", "Parameters"),
            (4, "TCA_TBF_RATE64", "uint64"),
            (6, "TCA_TBF_BURST", "uint32"),
        )

        class Parameters(nla):
            fields = tuple(
                ("linklayer" if name == "rate___reserved" else name, form)
                for name, form in sched_tbf.options.tbf_parms.fields
            )


class BpfFilter(nlmsg):
    """pyroute2's takes only an eBPF descriptor."""

    fields = tcmsg.fields
    nla_map = ((1, "TCA_KIND", "asciiz"), (2, "TCA_OPTIONS", "Options"))

    class Options(nla):
        nla_map = (
            (1, "TCA_BPF_ACT", "Actions"),
            (4, "TCA_BPF_OPS_LEN", "uint16"),
            (5, "TCA_BPF_OPS", "cdata"),
        )
        Actions = sched_bpf.options.bpf_act


class ShiftRoute(nlmsg):
    """pyroute2's seg6local has no flavors."""

    fields = rtmsg.fields
    nla_map = (
        (1, "RTA_DST", "target"),
        (4, "RTA_OIF", "uint32"),
        (21, "RTA_ENCAP_TYPE", "uint16"),
        (22, "RTA_ENCAP", "Encapsulation"),
    )

    class Encapsulation(nla):
        nla_flags = NLA_F_NESTED
        nla_map = ((1, "SEG6_LOCAL_ACTION", "uint32"), (11, "SEG6_LOCAL_FLAVORS", "Flavors"))

        class Flavors(nla):
            nla_flags = NLA_F_NESTED
            nla_map = (
                (1, "SEG6_LOCAL_FLV_OPERATION", "uint32"),
                (2, "SEG6_LOCAL_FLV_LCBLOCK_BITS", "uint8"),
                (3, "SEG6_LOCAL_FLV_LCNODE_FN_BITS", "uint8"),
            )
