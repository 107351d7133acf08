# Addresses are made before the machines, whose user data names the controller's. NOT RUN against a cloud.

variable "image" {
  type = string
}

variable "flavor" {
  type = string
}

variable "network_id" {
  type = string
}

variable "security_group_id" {
  type = string
}

variable "floating_ip_pool" {
  type = string
}

resource "openstack_networking_port_v2" "node" {
  for_each           = local.roles
  name               = each.key
  network_id         = var.network_id
  security_group_ids = [var.security_group_id]
}

resource "openstack_networking_floatingip_v2" "bastion" {
  pool    = var.floating_ip_pool
  port_id = openstack_networking_port_v2.node["bastion1"].id
}

# The provider would rebuild a machine from a new image under its old `id`, and the `machines` module would not notice.
resource "terraform_data" "image" {
  triggers_replace = var.image
}

resource "openstack_compute_instance_v2" "node" {
  for_each    = local.roles
  name        = each.key
  image_name  = var.image
  flavor_name = var.flavor
  user_data   = module.muster.user_data[each.key]

  network {
    port = openstack_networking_port_v2.node[each.key].id
  }

  lifecycle {
    replace_triggered_by = [terraform_data.image]
  }
}
