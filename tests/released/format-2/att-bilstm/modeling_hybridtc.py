import hybridtc

Model = hybridtc.architecture("att-bilstm", package="hybridtc")
Config = Model.config_class
