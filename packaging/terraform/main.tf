# Data sources only read, and only provisioners write. So a plan changes nothing.

locals {
  muster = concat(
    [var.program],
    var.state == null ? [] : ["--state=${var.state}"],
    var.controller == null ? [] : ["--controller=${var.controller}"],
    ["terraform"],
  )

  # Unlike try and lookup, merge keeps the keys known while addresses are not.
  sections = merge({ nodes = {}, pools = {} }, var.inventory, [for path in compact([var.inventory_file]) : yamldecode(file(path))]...)
  sets     = keys(merge({}, local.sections.nodes, local.sections.pools))

  given = var.inventory_file == null ? jsonencode(var.inventory) : jsonencode(var.inventory_file)

  # Linux limits each variable to 128 KiB.
  part_size = 100000
  packed    = base64gzip(local.given)
  environment = {
    for part, start in range(0, length(local.packed), local.part_size) :
    "MUSTER_INVENTORY_${part}" => substr(local.packed, start, local.part_size)
  }
}

data "external" "names" {
  program = concat(local.muster, ["names"])
  query   = { for set in local.sets : set => "" }
}

data "external" "checked" {
  program = concat(local.muster, ["check"])
  query   = { inventory = local.given }

  lifecycle {
    precondition {
      condition     = (var.inventory_file == null) == (length(keys(var.inventory)) > 0)
      error_message = "Give either `inventory` or `inventory_file`."
    }
  }
}

# A probe reports its failure as a value, and a precondition raises it. That stops a plan but not a destroy, which must
# work when the controller is gone.
data "external" "existing" {
  count   = var.create ? 0 : 1
  program = concat(local.muster, ["probe"])
}

# Made once, so that a runner which lacks the Muster state never makes another.
resource "terraform_data" "cluster" {
  depends_on = [data.external.checked]

  provisioner "local-exec" {
    interpreter = concat(local.muster, var.create ? ["adopt"] : [])
    command     = var.create ? "--create" : "adopt"
    environment = local.environment
  }

  lifecycle {
    precondition {
      condition     = alltrue([for probe in data.external.existing : probe.result.failure == ""])
      error_message = join("", data.external.existing[*].result.failure)
    }
  }
}

data "external" "identity" {
  program = concat(local.muster, ["probe"])
  query   = { cluster = terraform_data.cluster.id }
}

locals {
  is_reached = data.external.identity.result.failure == ""
}

resource "terraform_data" "identity" {
  input = data.external.identity.result.identity

  lifecycle {
    ignore_changes = [input]

    precondition {
      condition     = local.is_reached
      error_message = data.external.identity.result.failure
    }
  }
}

resource "terraform_data" "inventory" {
  # A pending replacement puts off the reads below, so a destroy that has no controller never makes them.
  triggers_replace = local.is_reached ? data.external.checked.result.digest : ""

  provisioner "local-exec" {
    interpreter = local.muster
    command     = "apply"
    environment = local.environment
  }

  lifecycle {
    precondition {
      condition     = !local.is_reached || terraform_data.identity.output == data.external.identity.result.identity
      error_message = "This Muster state has other keys than the one that launched the machines. Point `state` or `controller` at that one, or restore its backup."
    }
  }
}

data "external" "cluster" {
  program = concat(local.muster, ["read", "--user-data-in-file"])
  query   = { applied = terraform_data.inventory.id }
}

# `terraform show` prints all that an external program returns, so the user data comes through a private file.
data "local_sensitive_file" "user_data" {
  filename = data.external.cluster.result.user_data_file
}

data "external" "erased" {
  program = concat(local.muster, ["erase"])
  query   = { file = data.local_sensitive_file.user_data.filename }
}

locals {
  # It names `erased`, so that no -target leaves the file behind.
  current_user_data = jsondecode([nonsensitive(sensitive(data.local_sensitive_file.user_data.content)), data.external.erased.id][0])
  cluster           = jsondecode(data.external.cluster.result.terraform_data).terraform
}

# Keeps each name's first user data, since a cloud replaces a machine whose user data changes.
resource "terraform_data" "user_data" {
  for_each = data.external.names.result

  # Not `input`, which is copied to an `output` that plans print.
  triggers_replace = sensitive(lookup(local.current_user_data, each.key, ""))

  lifecycle {
    ignore_changes = [triggers_replace]

    postcondition {
      condition     = self.triggers_replace != ""
      error_message = "The cluster has no ${each.key}, since someone applied another inventory. Replace this module's terraform_data.inventory too."
    }
  }
}

locals {
  token = "\"token\": ?\"[^\"]+"
  outdated = [
    for name, kept in terraform_data.user_data : name
    if regexall(local.token, nonsensitive(sensitive(kept.triggers_replace))) != regexall(local.token, lookup(local.current_user_data, name, ""))
  ]
}

check "tokens" {
  assert {
    condition     = length(local.outdated) == 0
    error_message = "No new machine can enrol with the user data of ${join(", ", local.outdated)}: it has a new token, or has left the cluster. Replace its terraform_data.user_data before its machine."
  }
}
